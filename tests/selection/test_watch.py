"""`mdtest watch`, with dry runs as its children, so that no engine is needed."""

import signal

import pytest


@pytest.fixture
def watching(checkout):
    checkout.spec("a", "Works.", inputs="a/**")
    checkout.spec("b", "Works.", inputs="b/**/*.py")
    checkout.write("b/lib/util.py", "x")
    running = checkout.start("watch", "--", "--dry-run")
    running.wait_until(lambda: "watching" in running.output)
    return running


def test_a_save_runs_only_the_specs_that_it_affects(checkout, watching):
    for name in ("b/.main.py.swp", "b/__pycache__/main.pyc", "elsewhere", "a/new/main.py"):
        checkout.write(name, "x")
    watching.wait_until(lambda: "specs/a.md" in watching.output)
    watching.signal(signal.SIGTERM)
    assert watching.wait().expect(143).output.count("running 1 spec") == 1


def test_a_folder_that_is_moved_away_counts_for_its_files(checkout, watching, tmp_path):
    (checkout.path / "b/lib").rename(tmp_path / "lib")
    watching.wait_until(lambda: "specs/b.md" in watching.output)
    assert "b/lib/ changed: running 1 spec" in watching.output


def test_a_save_stays_due_while_a_spec_is_broken(checkout, watching):
    checkout.write("specs/b.md", "---\ntimeout: soon\n---\nWorks.")
    checkout.write("a/main.py", "x")
    watching.wait_until(lambda: "specs/b.md:2:" in watching.output)
    checkout.spec("b", "Works.", inputs="b/**")
    watching.wait_until(lambda: "running 2 specs" in watching.output)
    watching.signal(signal.SIGINT)
    watching.wait().expect(130)


def test_a_path_that_does_not_exist_is_refused(checkout):
    assert "no such file" in checkout.mdtest("watch", "nothing").expect(2).stderr
