"""The variables that a sandbox's commands get. Pure: the host's environment is an argument."""

from collections.abc import Iterable, Mapping

from mdtest.agents.registry import BUILT_IN
from mdtest.secrets import SHORTEST_CREDENTIAL, Secrets
from mdtest.specs.settings import Settings


def passed(names: Iterable[str], host: Mapping[str, str]) -> dict[str, str]:
    return {name: host[name] for name in names if name in host}


def granted(settings: Settings, host: Mapping[str, str]) -> dict[str, str]:
    """`agent_env`, less empty values: that is how CI passes a secret that it withholds."""
    return {name: value for name, value in passed(settings.agent_env, host).items() if value}


def declared(settings: Settings, host: Mapping[str, str]) -> dict[str, str]:
    """`pass_env`, then `env`, in which the settings, front matter and -e are already layered."""
    return passed(settings.pass_env, host) | settings.env


def sandbox_environment(
    settings: Settings,
    host: Mapping[str, str],
    *,
    run_id: str,
    seed: str,
    spec: str | None = None,
    attempt: int = 1,
) -> dict[str, str]:
    """With no spec, that of `init`."""
    own = {"MDTEST_RUN_ID": run_id, "MDTEST_SEED": seed}
    if spec is not None:
        own |= {"MDTEST_SPEC": spec, "MDTEST_ATTEMPT": str(attempt)}
    return declared(settings, host) | own


def secrets_of(settings: Settings, host: Mapping[str, str]) -> Secrets:
    """The host's values that a run must mask."""
    own = (name for agent in settings.agents.values() for name in agent.agent_env)
    credentials = (name for agent in BUILT_IN.values() for name in agent.credentials)
    secrets = Secrets()
    secrets.add(passed((*settings.pass_env, *settings.agent_env, *own), host).values())
    secrets.add(passed(credentials, host).values(), SHORTEST_CREDENTIAL)
    return secrets


def in_ci(host: Mapping[str, str]) -> bool:
    # Some systems put their name there.
    return host.get("CI", "").strip().lower() not in ("", "false", "0", "no", "off")
