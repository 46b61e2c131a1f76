"""The two acts of scripts/demo. They run on a copy of the examples, to spare the checkout."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import engine
from support.examples import copy_examples, rehearsal
from support.machine import MDTEST, REPOSITORY, clean_environment
from support.model import scripted_model

SCRIPTED = """\
Act one: Claude Code judges each spec in a container, and leaves a proof.
    THE MODEL IS SCRIPTED: no key is read and nothing is sent anywhere. The script makes the real
    agent try prepared commands on the real app, and their output decides each verdict.
    The tokens and cost shown are the script's inventions.
    For a real model, run ./scripts/demo --live with ANTHROPIC_API_KEY set."""
LIVE = "Act one: Claude Code judges each spec with a real model and your key, and leaves a proof."
NO_BRIDGE = """\
This engine has no bridge, so the agent reaches the model through the host's network.
    Services cannot join that, so the Redis example is left out."""
REPLAY = "Act two: the same suite, replayed from those proofs with no model, key or network."


def say(text):
    print(f"\n==> {text}\n", flush=True)


def act(workdir, env, *flags):
    """Runs the examples and returns the seconds that took. A red run ends the demo."""
    results = REPOSITORY / ".mdtest" / "demo"
    command = [*MDTEST, "run", "examples/", "--results-dir", results, *flags]
    started = time.monotonic()
    process = subprocess.Popen(command, cwd=workdir, env=env)
    # Ctrl-C reaches mdtest too, which needs the model's network until it has cleaned up.
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    code = process.wait()
    signal.signal(signal.SIGINT, on_interrupt)
    signal.signal(signal.SIGTERM, on_terminate)
    if code:
        say(f"The demo failed: mdtest ended with exit status {code}.")
        sys.exit(code)
    return time.monotonic() - started


def main(flags):
    client = engine.connect()
    with tempfile.TemporaryDirectory(prefix="mdtest-demo-") as scratch:
        workdir, home = Path(scratch, "tally").resolve(), Path(scratch, "home")
        home.mkdir()
        copy_examples(workdir, proofs=False)
        display = {k: v for k, v in os.environ.items() if k in ("TERM", "COLORTERM", "NO_COLOR")}
        keyless = {**clean_environment(home), **display}
        say("Preparing the images (about a minute, the first time).")
        with ThreadPoolExecutor() as threads:
            redis = threads.submit(engine.build, client, workdir / "examples/redis", "mdtest-redis")
            engine.default_image()
            redis.result()
        if "--live" in flags:
            flags.remove("--live")
            say(LIVE)
            network = "bridge"
            if not client.networks.list(names=["bridge"]):
                say(NO_BRIDGE)
                network, flags = "host", [*flags, "--exclude", "examples/shared-ledger.md"]
            env = {name: value for name, value in os.environ.items() if name != "CI"}
            judged = act(workdir, env, "--network", network, *flags)
        else:
            with scripted_model(client) as server:
                model = server.client()
                model.script(*rehearsal())
                say(SCRIPTED)
                env = {**keyless, **model.credentials()}
                judged = act(workdir, env, "--network", model.network, *flags)
        say(REPLAY)
        replayed = act(workdir, keyless, *flags, "--replay-only", "--network", "none")
    say(f"Judged in {judged:.1f} s, then replayed in {replayed:.1f} s with no model.")


if __name__ == "__main__":
    main(sys.argv[1:])
