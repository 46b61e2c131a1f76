import os
import sys

import pytest

from mdtest.sandbox.docker.backend import DockerBackend
from support.engine import labelled
from support.sandbox_contract import Place, SandboxContract

LOOK = "readlink /proc/self/ns/net; tail -n +2 /proc/net/route"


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

    def test_the_keeper_which_sees_the_whole_workdir_has_no_network(self, box, shared, engine):
        labels = [f"mdtest.workdir={shared.workdir}", "mdtest.role=keeper"]
        (keeper,) = engine.containers.list(filters={"label": labels}, ignore_removed=True)

        space, *routes = keeper.exec_run(["bash", "-c", LOOK]).output.decode().splitlines()

        assert space.startswith("net:")
        assert sys.platform != "linux" or space != os.readlink("/proc/self/ns/net")
        assert routes == []
