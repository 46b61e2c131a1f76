"""Tests on a real cluster, where mdtest has the shipped Role in one namespace and nothing more."""

import contextlib

import pytest

from mdtest.sandbox.kubernetes.backend import KubernetesBackend
from support import engine as engines
from support.examples import EXAMPLES
from support.kubernetes import MDTEST_IMAGE, PYTHON_IMAGE, start_cluster
from support.project import Project
from support.sandboxes import Run


@pytest.fixture(scope="session")
def cluster(engine, python_image, default_image):
    redis = engines.build(engine, EXAMPLES / "redis", "mdtest-test-redis")
    images = {"python": python_image, "mdtest": default_image, "redis": redis}
    with pytest.MonkeyPatch.context() as patch, start_cluster(engine, images) as started:
        patch.setenv("no_proxy", "127.0.0.1")
        yield started


@pytest.fixture
def namespace(cluster):
    return cluster.namespace()


@pytest.fixture
def start(namespace, tmp_path, monkeypatch):
    """Starts a back end for a project with the given settings."""
    with contextlib.ExitStack() as stack:

        def attach(within=namespace, **settings):
            monkeypatch.setenv("KUBECONFIG", str(within.kubeconfig))
            settings = {"image": PYTHON_IMAGE, **settings}
            return stack.enter_context(Run(KubernetesBackend(), tmp_path.resolve(), **settings))

        yield attach


class ClusterProject(Project):
    def settings(self, *lines):
        super().settings('sandbox = "kubernetes"', f'kubernetes_image = "{MDTEST_IMAGE}"', *lines)


@pytest.fixture
def project(cluster, namespace, engine, tmp_path):
    """As elsewhere, but the command can reach the cluster and no Docker engine."""
    root = tmp_path.resolve()
    made = ClusterProject(root / "project", root, engine, cluster.model())
    made.env |= {"KUBECONFIG": str(namespace.kubeconfig), "DOCKER_HOST": f"unix://{root}/none"}
    with contextlib.closing(made):
        yield made
