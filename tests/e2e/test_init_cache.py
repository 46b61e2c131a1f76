"""`init_inputs` on the real engine: what is reused, and that nothing stale ever is."""

import os

import pytest

from mdtest.sandbox.docker.backend import DockerBackend
from support import engine as engines
from support import script
from support.sandboxes import Run, sh

FILES = {
    "lock.txt": "1\n",
    "src/read.txt": "read\n",
    "src/unread.txt": "unread\n",
    "src/edited.txt": "old\n",
    "listed/a.txt": "a\n",
    "old/deep/gone.txt": "gone\n",
    ".venv/host.txt": "the host's\n",
}
INIT = """
mkdir .venv; cat src/read.txt >.venv/built; ls listed >~/names
echo more >>src/edited.txt; rm -r old; echo made >src/made.txt
"""


@pytest.mark.parametrize("overlay", [True, False], ids=["overlay", "copy"])
def test_a_result_holds_while_all_that_init_read_or_wrote_is_unchanged(
    engine, python_image, tmp_path, request, overlay
):
    workdir = tmp_path.resolve()
    request.addfinalizer(
        lambda: engines.remove(engines.labelled(engine, f"mdtest.workdir={workdir}"))
    )

    def start(files=None):
        settings = {"image": python_image, "network": "none", "init_inputs": "lock.txt"}
        return Run(DockerBackend(overlay=overlay), workdir, files, init="true", **settings)

    def why_init_runs(files=None, env=None):
        with start(files) as run:
            return run.backend.restore_init(run.request(), env or {})

    with start(FILES) as run:
        assert "no earlier run" in run.backend.restore_init(run.request(), {})
        sh(sandbox := run.open(), INIT)
        sandbox.keep_as_base()

    with start({"src/unread.txt": "newer\n", "src/new.txt": "new\n"}) as run:
        assert run.backend.restore_init(run.request(), {}) is None
        sandbox = run.open()
        shown = sh(sandbox, "cat src/* .venv/* ~/names; ls").split()
        assert " ".join(shown[:8]) == "old more made new read newer read a.txt"
        assert shown[8:] == ["listed", "lock.txt", "mdtest.toml", "src"]
        sandbox.snapshot()
        sh(sandbox, "echo spoilt >>src/made.txt")
        assert [(c.path, c.kind) for c in sandbox.changes()] == [("src/made.txt", "changed")]
        assert sh(run.open(), "cat src/made.txt") == "made\n"

    for path, blamed in [
        ("src/read.txt", "src/read.txt"),
        ("src/edited.txt", "src/edited.txt"),
        ("src/made.txt", "src/made.txt"),
        ("listed/b.txt", "the list of files in listed"),
        ("old/deep/gone.txt", "old/deep/gone.txt"),
    ][:: 1 if overlay else 4]:
        assert f"{blamed} has changed" in why_init_runs({path: "user\n"})
        (workdir / path).write_text(FILES[path]) if path in FILES else os.remove(workdir / path)
    if overlay:
        assert why_init_runs(env={"A": "b"})
        assert why_init_runs() is None
        assert why_init_runs({"lock.txt": "2\n"})


def test_a_failed_init_is_not_kept_and_no_cache_and_clean_discard_a_result(project, python_image):
    def run(*flags, code=0):
        outcome = project.run("--replay-only", *flags).expect(code)
        return "running `init`" in outcome.output

    project.write("lock.txt", "1\n")
    project.write("check.sh", "exit 1\n")
    project.settings('init = "echo x$MDTEST_SEED >built; sh check.sh"', 'init_inputs = "*.txt"')
    project.spec("a", script.proof("$ cat built", "x"), script.success())

    assert "`init` failed" in project.run().expect(1).result["error"]
    assert project.leftovers()[0].name.startswith("mdtest-init-")
    project.write("check.sh", "exit 0\n")
    assert "no earlier run" in project.run().expect(0).output
    assert [run(), run("--no-cache")] == [False, True]
    project.mdtest("clean").expect(0)
    assert project.leftovers() == []
