"""Opening sandboxes for a run: what to ask for, taking turns, and `init` before all."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from mdtest.agents.registry import agents_of
from mdtest.errors import StoppedError
from mdtest.events import Notice
from mdtest.run.ending import failure
from mdtest.run.environment import sandbox_environment
from mdtest.run.scripts import run_script
from mdtest.run.state import Run
from mdtest.run.transcript import Transcript
from mdtest.run.turns import turn
from mdtest.sandbox.protocol import Request, Sandbox
from mdtest.specs.settings import Settings
from mdtest.specs.spec import Spec

TEARDOWN_SECONDS = 30
# For starting services, moving files and ending commands.
_SLACK_SECONDS = 300


def base_request(settings: Settings, label: str) -> Request:
    agent = agents_of(settings).get(settings.agent)
    return Request(
        label=label,
        image=settings.image,
        tool=agent.tool if agent else None,
        workspace="real" if settings.isolation == "soft" else "private",
        lifetime=settings.timeout + TEARDOWN_SECONDS + _SLACK_SECONDS,
    )


def request_for(spec: Spec) -> Request:
    return replace(
        base_request(spec.settings, spec.slug),
        workspace="real" if spec.soft else "private",
        services=spec.settings.services,
        engine_socket=spec.docker,
    )


@contextmanager
def opened(run: Run, request: Request) -> Iterator[Sandbox]:
    def say_why() -> None:
        message = "waiting for the workdir: a spec with soft isolation must have it alone"
        run.emit(Notice(level="info", message=message))

    if run.halt.now.is_set():
        raise StoppedError
    alone = request.workspace == "real"
    with (
        turn(run.project.workdir, alone=alone, stop=run.halt.now, on_wait=say_why),
        closing(run.backend.open(request)) as sandbox,
    ):
        yield sandbox


def ensure_init(run: Run) -> None:
    """Returns once `init` has run, on whichever thread. If it failed, ends every attempt."""
    if run.project.settings.init and (problem := run.once.get("init", lambda: _init(run))):
        raise failure("setup", problem, "final")


def _init(run: Run) -> str | None:
    settings = run.project.settings
    env = sandbox_environment(settings, run.host, run_id=run.id, seed=run.seed)
    with closing(Transcript(run, "", 0)) as transcript:
        transcript.enter("init")
        with opened(run, base_request(settings, "init")) as sandbox:
            script = settings.init
            problem = run_script(run, sandbox, transcript, "init", script, env, settings.timeout)[1]
            if problem is None:
                sandbox.keep_as_base()
            return problem
