"""Trying each thing that a run needs, in the order in which a run needs it. No model is called."""

import os
import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache

from mdtest.agents.base import Agent
from mdtest.agents.registry import agents_of
from mdtest.errors import MdtestError, SandboxError, UsageError
from mdtest.events import Listener, new_run_id
from mdtest.plan.suite import load_suite
from mdtest.results.journal import masked
from mdtest.run.environment import granted, secrets_of
from mdtest.run.preflight import load_proofs, problems_of
from mdtest.run.sandboxes import base_request
from mdtest.sandbox.protocol import Backend, Command, Context
from mdtest.sandbox.shell import BASH
from mdtest.specs.project import Project
from mdtest.specs.tree import Tree
from mdtest.text import one_line, plural


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    error: MdtestError | None = None
    tried: bool = True


def diagnose(
    project: Project, backend: Backend, emit: Listener, *, prefer_session: bool
) -> Iterator[Finding]:
    stop, secrets = threading.Event(), secrets_of(project.settings, os.environ)
    tree = cache(lambda: Tree(project))
    backend.attach(Context(new_run_id(), project, tree, masked(emit, secrets.mask), stop))
    agent = agents_of(project.settings).get(project.settings.agent)

    def finding(topic: str, check: Callable[[], str]) -> Finding:
        try:
            return Finding(topic, secrets.mask(check()))
        except MdtestError as error:
            return Finding(topic, secrets.mask(str(error)), error)

    yield finding("settings", lambda: _settings(project, backend))
    checks: dict[str, Callable[[], str]] = {
        "engine": backend.describe,
        "image": lambda: _image(project, backend),
        "isolation": lambda: _isolation(project, backend),
    }
    if agent:
        checks["agent"] = lambda: _agent(project, backend, agent)
    broken = None
    try:
        for topic, check in checks.items():
            if broken:
                yield Finding(topic, f"not checked, because of the {broken}", tried=False)
                continue
            yield (found := finding(topic, check))
            broken = topic if found.error else None
    finally:
        backend.close()
    if agent:
        yield finding("credentials", lambda: _credentials(project, agent, prefer_session))


def _settings(project: Project, backend: Backend) -> str:
    suite, problems = load_suite(project)
    if problems := problems + problems_of(project, backend, suite.specs.values()):
        raise UsageError(*problems)
    load_proofs(project, suite.specs.values())
    file = project.settings_file.name if project.settings_file else "no settings file"
    hint = "" if suite.specs else "; `mdtest init` writes a first one"
    return f"{file}, {plural(len(suite.specs), 'spec')}, workdir {project.workdir}{hint}"


def _image(project: Project, backend: Backend) -> str:
    found = backend.image_id(base_request(project.settings, "doctor"))
    return f"{project.settings.image or 'the default'} ({one_line(found, 40)})"


def _isolation(project: Project, backend: Backend) -> str:
    backend.open(base_request(project.settings, "doctor")).close()
    if project.settings.isolation == "soft":
        return "soft: the real folder, one spec at a time, with no proofs"
    return f"strict: {backend.method()}"


def _agent(project: Project, backend: Backend, agent: Agent) -> str:
    program = agent.command(None, None, {})[0][0]
    # An adapter of the user's own may not know --version, and would start to work.
    argv = [program, "--version"] if agent.tool else [*BASH, f"type -P {shlex.quote(program)}"]
    request, output = (
        replace(base_request(project.settings, "doctor"), needs_tool=True),
        bytearray(),
    )
    with closing(backend.open(request)) as sandbox:
        ended = sandbox.run(Command(argv, 60), lambda _, data: output.extend(data[:1000]))
    said = one_line(output.decode(errors="replace"))
    if ended.code != 0:
        raise SandboxError(
            f"`{program}` does not run in the image ({said or 'it is not there'}); "
            "install it in the image, or use another image"
        )
    return f"{agent.name}: {said}"


def _credentials(project: Project, agent: Agent, prefer_session: bool) -> str:
    login = agent.login(os.environ, granted(project.settings, os.environ), prefer_session)
    names = ", ".join(login.variables)
    found = f"{names} (set, but not tried against the API)" if names else "none are passed"
    return f"{found}; {login.warning}" if login.warning else found
