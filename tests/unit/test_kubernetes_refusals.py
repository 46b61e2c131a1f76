"""What the Kubernetes back end refuses before it needs a cluster, or even the client."""

import subprocess
import sys

import pytest

from support.machine import clean_environment

IMAGE = 'kubernetes_image = "registry.example/mdtest:1"'
WITHOUT_CLIENT = "import sys; sys.modules['kubernetes'] = None; "


@pytest.fixture
def mdtest(tmp_path):
    def run(*args, settings=IMAGE, front_matter="", prelude=""):
        workdir = tmp_path / "project"
        (workdir / "specs").mkdir(parents=True, exist_ok=True)
        (workdir / "Dockerfile").write_text("FROM scratch\n")
        (workdir / "mdtest.toml").write_text(f'sandbox = "kubernetes"\n{settings}\n')
        (workdir / "specs/a.md").write_text(f"---\nname: A\n{front_matter}\n---\nIt works.\n")
        code = f"{prelude}import runpy; runpy.run_module('mdtest', run_name='__main__')"
        done = subprocess.run(
            [sys.executable, "-c", code, *args],
            cwd=workdir,
            env=clean_environment(tmp_path),
            capture_output=True,
            text=True,
        )
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    return run


@pytest.mark.parametrize(
    ("settings", "front_matter", "cause"),
    [
        (f'{IMAGE}\nisolation = "soft"', "", "soft isolation mounts the real folder"),
        (f"{IMAGE}\nallow_docker = true", "docker: true", "a pod gets no Docker socket"),
        (IMAGE, "image: ./Dockerfile", "specs/a.md:1: a cluster cannot build ./Dockerfile"),
        (IMAGE, "services: {db: {image: ./Dockerfile}}", "a cluster cannot build ./Dockerfile"),
        (IMAGE, "services: {my_db: {image: redis}}", '"my_db" cannot have that host name'),
        (IMAGE, "services: {db: {image: a, volumes: './specs:/s'}}", "cannot mount ./specs"),
        (f"{IMAGE}\nallow_hosts = []", "", "cannot enforce allow_hosts in a pod"),
        ("", "", "name it in kubernetes_image"),
    ],
)
def test_what_a_pod_cannot_do_is_refused_before_anything_runs(
    mdtest, settings, front_matter, cause
):
    code, output = mdtest("run", settings=settings, front_matter=front_matter)

    assert code == 2
    assert cause in output


def test_a_dry_run_needs_no_cluster(mdtest):
    assert mdtest("run", "--dry-run")[0] == 0


def test_a_missing_kubeconfig_is_an_error_with_a_remedy(mdtest):
    code, output = mdtest("clean")

    assert code == 3
    assert "there is no such kubeconfig; name yours in KUBECONFIG" in output


@pytest.mark.parametrize("command", ["run", "clean"])
def test_a_missing_extra_is_named(mdtest, command):
    code, output = mdtest(command, prelude=WITHOUT_CLIENT)

    assert code != 0
    assert "pip install '.[kubernetes]'" in output
    assert "Traceback" not in output
