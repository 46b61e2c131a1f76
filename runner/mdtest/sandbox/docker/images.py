"""Getting images: mdtest's own, the user's by name, and the project's from a Dockerfile."""

import hashlib
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from docker.utils import parse_repository_tag
from docker.utils.build import exclude_paths

from mdtest.errors import SandboxError
from mdtest.events import Listener, Progress
from mdtest.sandbox import archive, assets
from mdtest.sandbox.docker.engine import Engine, RefusedError
from mdtest.sandbox.tasks import abandonable
from mdtest.specs.tree import Tree
from mdtest.text import one_line, printable

DEFAULT_VARIANT = "claude-code"
KEEPER_VARIANT = "keeper"
_OWN_FILES = ("Dockerfile", "install-agent.sh")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Images:
    """Each method returns an image's id."""

    def __init__(self, engine: Engine, emit: Listener) -> None:
        self._engine, self._emit = engine, emit

    async def find(self, name: str) -> str | None:
        try:
            inspect = self._engine.api.inspect_image
            return str(
                (await self._engine.ask(f'look for the image "{name}"', inspect, name))["Id"]
            )
        except RefusedError as error:
            if error.status == 404:
                return None
            if error.status == 400 or "reference" in error.said:
                raise SandboxError(f'"{name}" is not an image\'s name; write name:tag') from None
            raise

    async def named(self, name: str) -> str:
        if found := await self.find(name):
            return found
        repository, tag = parse_repository_tag(name)
        pull = partial(self._engine.api.pull, repository, tag or "latest", stream=True, decode=True)
        _, failure = await self._follow(f"Pulling {name}", f"pull {name}", pull)
        if found := await self.find(name):
            return found
        raise SandboxError(
            f'the image "{name}" is not on the engine and could not be pulled ({failure}); '
            "check its name, `docker login`, and the engine's network"
        )

    async def own(self, variant: str) -> str:
        """A variant is an agent's name, or KEEPER_VARIANT."""
        tag = own_tag(variant)
        if found := await self.find(tag):
            return found
        is_keeper = variant == KEEPER_VARIANT
        with archive.pack(assets.FOLDER, _OWN_FILES, (0, 0)) as context:
            return await self._build(
                "mdtest's image",
                context,
                "check the engine's network, name a base image that it has in MDTEST_BASE_IMAGE, "
                "or use --image",
                tag=tag,
                target="keeper" if is_keeper else None,
                buildargs=_base_argument() | ({} if is_keeper else {"AGENT": variant}),
            )

    async def from_project(self, dockerfile: str, tree: Tree) -> str:
        """The context is the workspace, less .dockerignore; the engine's cache does the rest."""
        path = dockerfile.removeprefix("./")
        name = hashlib.sha256(f"{tree.workdir}/{path}".encode()).hexdigest()[:12]
        with await abandonable(_pack_context, tree, path) as context:
            return await self._build(
                path,
                context,
                "paths in it are relative to the workdir, and BuildKit's syntax is not available",
                tag=f"mdtest-project:{name}",
                dockerfile=path,
                buildargs=_base_argument(),
            )

    async def _build(self, what: str, context: IO[bytes], remedy: str, **options: Any) -> str:
        build = partial(
            self._engine.api.build,
            fileobj=context,
            custom_context=True,
            decode=True,
            rm=True,
            forcerm=True,
            network_mode=os.environ.get("MDTEST_BUILD_NETWORK") or None,
            **options,
        )
        built, failure = await self._follow(f"Building {what}", f"build {what}", build)
        if failure or not built:
            raise SandboxError(
                f"{what} could not be built; {remedy}\n{failure or 'it was cut off'}"
            )
        return built

    async def _follow(
        self, task: str, doing: str, start: Callable[[], Iterator[dict[str, Any]]]
    ) -> tuple[str | None, str | None]:
        """The id that was built, and what went wrong: the engine reports both in its stream."""
        built, last_lines = None, deque[str](maxlen=12)
        self._emit(Progress(task, "starting"))
        try:
            steps = await self._engine.ask(doing, start)
            while (step := await self._engine.ask(doing, next, steps, None)) is not None:
                if "error" in step:
                    return None, printable("\n".join([*last_lines, step["error"]]))
                built = step.get("aux", {}).get("ID", built)
                lines = _COLOUR.sub("", step.get("stream", "")).strip().splitlines()
                last_lines.extend(one_line(line) for line in lines)
                if text := lines[-1] if lines else _pull_status(step):
                    self._emit(Progress(task, one_line(text)))
        except RefusedError as error:
            return None, error.said
        finally:
            self._emit(Progress(task, "", done=True))
        return built, None


def own_tag(variant: str) -> str:
    recipe = "\0".join([*map(assets.text, _OWN_FILES), *_base_argument().values()])
    return f"mdtest-sandbox:{variant}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def _base_argument() -> dict[str, str]:
    base = os.environ.get("MDTEST_BASE_IMAGE")
    return {"BASE_IMAGE": base} if base else {}


def _pull_status(step: dict[str, Any]) -> str:
    return " ".join(str(step[key]) for key in ("status", "id", "progress") if key in step)


def _pack_context(tree: Tree, dockerfile: str) -> IO[bytes]:
    allowed = exclude_paths(str(tree.workdir), _docker_ignore(tree.workdir, dockerfile), dockerfile)
    paths = dict.fromkeys([*(each for each in tree.walk() if each in allowed), dockerfile])
    return archive.pack(tree.workdir, paths, (0, 0))


def _docker_ignore(workdir: Path, dockerfile: str) -> list[str]:
    for file in (workdir / f"{dockerfile}.dockerignore", workdir / ".dockerignore"):
        if file.is_file():
            lines = map(str.strip, file.read_text("utf-8-sig", "replace").splitlines())
            return [line for line in lines if line and not line.startswith("#")]
    return []
