import pytest

from mdtest.sandbox.docker.backend import DockerBackend
from support.engine import labelled
from support.sandbox_contract import Place, SandboxContract


class TestDocker(SandboxContract):
    @pytest.fixture(scope="class", params=["overlay", "copy"])
    @classmethod
    def place(cls, request, engine, python_image, default_image):
        return Place(
            lambda: DockerBackend(overlay=request.param == "overlay"),
            {"image": python_image, "network": "none"},
            lambda workdir: labelled(engine, f"mdtest.workdir={workdir}"),
        )

    def test_the_workspace_is_made_in_the_way_under_test(self, box, shared, request):
        is_overlay = request.node.callspec.params["place"] == "overlay"

        assert ("copy-on-write" in shared.backend.method()) == is_overlay
