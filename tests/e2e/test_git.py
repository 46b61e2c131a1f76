"""Git in a sandbox answers as it does on the host."""

import subprocess

import pytest

from support import script

QUESTIONS = [
    "git describe --tags --dirty",
    "git status --short --branch",
    "git ls-files",
    "git ls-files | xargs grep -c needle | grep -v :0",
    "git log --format=%s",
    "git rev-parse --show-toplevel --show-prefix",
    "git diff --stat HEAD",
]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("place", ["main", "main/app", "linked"])
def test_git_reads_work_and_the_hosts_repository_is_never_written(make_project, place):
    main = make_project("main")
    inner = "app/" if place == "main/app" else ""
    main.write("beside.txt", "x")
    main.write(f"{inner}code.txt", "needle\n")
    main.write(f"{inner}specs/__proofs__/other.md", "a hidden text")
    main.write(".gitignore", "mdtest.toml\nspecs/a.md\n")
    main.commit()
    main.git("tag", "v1")
    main.git("remote", "add", "origin", "https://user:hunter2hunter2@example.invalid/a.git")
    if place == "linked":
        main.git("worktree", "add", "--quiet", "../linked")
    project = main if place == "main" else make_project(place)
    project.spec("a", "It works.")
    asked = "; ".join(QUESTIONS)
    on_host = subprocess.run(
        ["bash", "-c", asked], cwd=project.path, env=project.env, capture_output=True, text=True
    )
    assert on_host.stdout.startswith("v1\n")
    before = snapshot(main.path / ".git")
    config = "" if place == "main" else "git config --list; "
    writes = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x && echo committed"

    shown = project.mdtest("shell", "specs/a.md", "-c", f"{asked}; {writes}; {config}cat specs/*/*")

    assert shown.expect(0).stdout.startswith(on_host.stdout + "committed\n")
    assert "warning" not in shown.stderr
    assert "hunter2" not in shown.output
    assert "a hidden text" not in shown.output
    assert snapshot(main.path / ".git") == before


def test_whoever_writes_faults_has_no_repository(make_project):
    main, project = make_project("main"), make_project("main/app")
    project.write("code.txt", "hello\n")
    project.spec("a", script.proof("$ cat code.txt", "hello"), script.success())
    project.run().expect(0)
    main.commit()
    look = "git log -p; ls /mdtest-sandbox/git-objects; ls specs/__proofs__; echo looked"
    project.model.script(f"@bash {look}")
    said = project.mdtest("audit", "--stream").output
    assert "not a git repository" in said
    assert "git-objects': No such file" in said
