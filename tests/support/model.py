"""Runs the scripted model as a container, on a network with no way out."""

import contextlib
import json
import os
import shutil
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from docker.types import Mount

from support import engine

_OWNER_LABEL = "mdtest-test.owner"
_ADDRESS = "http://model:8080"


@dataclass(frozen=True)
class ModelClient:
    """One user of the model, with its own base URL, key, script and request log."""

    network: str
    folder: Path
    name: str

    @property
    def key(self):
        return f"sk-dummy-{self.name}"

    @property
    def base_url(self):
        return f"{_ADDRESS}/{self.name}"

    def credentials(self):
        return {
            "ANTHROPIC_BASE_URL": self.base_url,
            "ANTHROPIC_API_KEY": self.key,
            "OPENAI_BASE_URL": f"{self.base_url}/v1",
            "OPENAI_API_KEY": self.key,
        }

    def script(self, *lines):
        """From now on, follows these lines instead of those in the prompt."""
        (self.folder / f"{self.name}.script").write_text("\n".join(lines), encoding="utf-8")

    def requests(self):
        """Every request so far, as dicts of at, path, key, headers, session, prompt and body."""
        log = self.folder / f"{self.name}.ndjson"
        whole_lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
        return [json.loads(line) for line in whole_lines]

    def prompts(self):
        """The first prompt of each agent that was started, in order."""
        first = {}
        for request in self.requests():
            first.setdefault(request["session"], request["prompt"])
        return list(first.values())


@dataclass(frozen=True)
class ScriptedModel:
    network: str
    folder: Path

    def client(self):
        return ModelClient(self.network, self.folder, uuid.uuid4().hex)


@contextlib.contextmanager
def scripted_model(client, image=None):
    """`image` is any with python3, for an engine that cannot build one."""
    _sweep_orphans(client)
    image = image or engine.python_image(client)
    name = f"mdtest-test-{uuid.uuid4().hex[:12]}"
    labels = {_OWNER_LABEL: str(os.getpid()), name: ""}
    with tempfile.TemporaryDirectory(prefix="mdtest-model-") as scratch:
        folder = Path(scratch).resolve()
        shutil.copy(Path(__file__).with_name("scripted_model.py"), folder)
        try:
            client.networks.create(name, internal=True, labels=labels)
            container = client.containers.run(
                image,
                ["python3", "/model/scripted_model.py", "8080", "/model"],
                detach=True,
                environment={"BIND": "0.0.0.0"},
                labels=labels,
                mounts=[Mount("/model", str(folder), type="bind")],
                network=name,
                networking_config={name: client.api.create_endpoint_config(aliases=["model"])},
                user=f"{os.getuid()}:{os.getgid()}",
            )
            _await_listening(container)
            yield ScriptedModel(name, folder)
        finally:
            engine.remove(engine.labelled(client, name))


def _await_listening(container):
    deadline = time.monotonic() + 60
    while not container.logs(stderr=False):
        container.reload()
        if container.status == "exited" or time.monotonic() > deadline:
            raise RuntimeError(f"the scripted model did not start:\n{container.logs().decode()}")
        time.sleep(0.05)


def _sweep_orphans(client):
    """Removes the models of test processes that were killed."""
    for thing in engine.labelled(client, _OWNER_LABEL):
        owner = thing.attrs.get("Config", thing.attrs)["Labels"][_OWNER_LABEL]
        try:
            os.kill(int(owner), 0)
        except ProcessLookupError:
            engine.remove([thing])
        except PermissionError:
            continue
