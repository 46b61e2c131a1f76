"""What mdtest takes from the user's Docker config: proxies, and the logins that can be used."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from docker.auth import load_config
from docker.utils.config import find_config_file, load_general_config


def proxies(api: Any) -> dict[str, str]:
    """The variables that `docker run` would give a container of this engine."""
    return dict(api._proxy_configs.get_environment())


def drop_missing_helpers(api: Any) -> None:
    """The SDK fails every pull and build over a credential helper that is not installed."""
    if (config := _without_missing_helpers()) is not None:
        # With no login at all, the SDK would read the file again.
        auths = {"mdtest.invalid": {}, **config.get("auths", {})}
        api._auth_configs = load_config(config_dict=config | {"auths": auths})


@contextmanager
def cli_variables() -> Iterator[dict[str, str]]:
    """The same for the `docker` command: it gets a config folder that lacks only those helpers."""
    if (config := _without_missing_helpers()) is None:
        yield {}
        return
    with tempfile.TemporaryDirectory() as folder:
        for entry in Path(str(find_config_file())).absolute().parent.iterdir():
            if entry.name != "config.json":
                Path(folder, entry.name).symlink_to(entry)
        Path(folder, "config.json").write_text(json.dumps(config))
        yield {"DOCKER_CONFIG": folder}


def _without_missing_helpers() -> dict[str, Any] | None:
    """None if no helper is missing."""
    config = load_general_config()
    store, helpers = config.get("credsStore"), config.get("credHelpers") or {}
    named = filter(None, (store, *helpers.values()))
    missing = {name for name in named if not shutil.which(f"docker-credential-{name}")}
    usable = {
        "credsStore": "" if store in missing else store,
        "credHelpers": {host: name for host, name in helpers.items() if name not in missing},
    }
    return config | usable if missing else None
