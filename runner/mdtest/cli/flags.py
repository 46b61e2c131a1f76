"""A flag for each setting. Values stay text here: the settings model reads and checks them."""

from typing import Any

import click

from mdtest.cli.common import Command
from mdtest.errors import UsageError


def _one(*names: str, metavar: str, help: str) -> Any:
    return click.option(*names, metavar=metavar, help=help)


def _many(*names: str, metavar: str, help: str) -> Any:
    return click.option(*names, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


def _choice(name: str, *choices: str, help: str) -> Any:
    return click.option(name, type=click.Choice(choices, case_sensitive=False), help=help)


_OPTIONS = {
    "include": _many("--include", metavar="GLOB", help="Only specs that match."),
    "exclude": _many("--exclude", metavar="GLOB", help="Leave out specs that match."),
    "jobs": _one("-j", "--jobs", metavar="N", help="How many specs run at once.  [default: 4]"),
    "timeout": _one("--timeout", metavar="TIME", help="Such as 90s.  [default: 10m]"),
    "retries": _one("--retries", metavar="N", help="Further attempts after a failure."),
    "proof": _choice("--proof", "auto", "require", "off", help="Whether a pass needs a proof."),
    "agent": _one("--agent", metavar="NAME", help="claude-code, codex, or one under [agents]."),
    "model": _one("--model", metavar="NAME", help="The model that the agent uses."),
    "max_cost": _one("--max-cost", metavar="USD", help="What one spec may spend."),
    "budget": _one("--budget", metavar="USD", help="Start no more agents once this is spent."),
    "image": _one("--image", metavar="NAME", help="An image, or the path of a Dockerfile."),
    "network": _one("--network", metavar="NAME", help="A Docker network.  [default: bridge]"),
    "isolation": _choice(
        "--isolation", "strict", "soft", help="A private view, or the real folder."
    ),
    "env": _many("-e", "--env", metavar="KEY=VALUE", help="A variable in the sandbox."),
    "pass_env": _many("--pass-env", metavar="NAME", help="A host variable for the sandbox."),
    "agent_env": _many("--agent-env", metavar="NAME", help="A host variable for the agent alone."),
    "init": _many("--init", metavar="COMMAND", help="Run once, before any spec."),
    "setup": _many("--setup", metavar="COMMAND", help="Run first in every sandbox."),
    "teardown": _many("--teardown", metavar="COMMAND", help="Run last in every sandbox."),
    "inputs": _many("--inputs", metavar="GLOB", help="Files that the specs cover."),
    "edits": _many("--edits", metavar="GLOB", help="Project files that may change."),
    "artifacts": _many("--artifacts", metavar="GLOB", help="Files to keep from each attempt."),
    "workspace_exclude": _many("--workspace-exclude", metavar="GLOB", help="Files to hide."),
    "allow_docker": click.option(
        "--allow-docker", is_flag=True, help="Give `docker: true` specs the engine's socket."
    ),
    "memory": _one("--memory", metavar="SIZE", help="A sandbox's memory.  [default: 4g]"),
    "cpus": _one("--cpus", metavar="N", help="A sandbox's CPUs.  [default: 2]"),
    "pids": _one("--pids", metavar="N", help="A sandbox's processes.  [default: 1024]"),
    "sandbox": _choice("--sandbox", "docker", "kubernetes", help="Where attempts run."),
    "kubernetes_context": _one("--kubernetes-context", metavar="NAME", help="From the kubeconfig."),
    "kubernetes_namespace": _one("--kubernetes-namespace", metavar="NAME", help="For the pods."),
    "kubernetes_pull_policy": _choice(
        "--kubernetes-pull-policy", "always", "ifnotpresent", "never", help="For the pods' images."
    ),
    "kubernetes_image": _one(
        "--kubernetes-image", metavar="NAME", help="mdtest's own image, as the cluster pulls it."
    ),
}


def settings_options(command: Command) -> Command:
    for option in reversed(_OPTIONS.values()):
        command = option(command)
    return command


def take_settings(given: dict[str, Any]) -> dict[str, object]:
    """Remove the settings' flags from `given`, and return those that were used."""
    flags = {key: given.pop(key) for key in _OPTIONS}
    if any("=" not in pair for pair in flags["env"]):  # not shown, since it may be a secret
        raise UsageError("-e lacks a `=`; write KEY=VALUE, or pass the host's with --pass-env NAME")
    flags["env"] = dict(pair.split("=", 1) for pair in flags["env"])
    for key in ("pass_env", "agent_env"):
        flags[key] = ",".join(flags[key]) or None
    # An empty value is kept, to be refused: `--budget "$UNSET"` must not mean no budget.
    return {key: value for key, value in flags.items() if value or value == ""}
