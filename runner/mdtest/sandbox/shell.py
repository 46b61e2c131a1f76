"""Running commands in any container that has bash, over any channel (see docker/launch.sh)."""

import os
import re
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress

from mdtest.errors import SandboxError, StoppedError
from mdtest.sandbox import assets
from mdtest.sandbox.channel import Channel
from mdtest.sandbox.protocol import AGENT_FOLDER, Command, Exit, OnOutput, Step, Stream

BASH = ("bash", "--noprofile", "--norc", "-c")
# It prints nothing before it has read its script, so no output can race the connection's start.
COMMAND = (*BASH, 'read -r size && IFS= read -r -N "$size" script && eval "$script"')
STEP_OUTPUT_LIMIT = 1024**2

_SESSION = 'IFS= read -r -d "" __mdtest; exec 97>&1 2>&1 </dev/null; eval "$__mdtest"'
_GRACE_SECONDS = 5
_MARK = b"\x1e"


class Shell:
    def __init__(
        self,
        connect: Callable[[], Channel],
        lost: Callable[[], SandboxError],
        workdir: str,
        stop: threading.Event,
        agent_folders: Sequence[str] = (AGENT_FOLDER,),
    ) -> None:
        """`connect` starts COMMAND in the container; `lost` explains a connection that broke."""
        self._connect, self._lost, self._workdir, self._stop = connect, lost, workdir, stop
        self._agent_path = ":".join(f"{folder}/bin" for folder in agent_folders)

    def run(self, command: Command, on_output: OnOutput) -> Exit:
        with closing(self._stream(command, [])) as stream:
            for item in stream:
                if isinstance(item, Exit):
                    return item
                on_output(*item)
        raise AssertionError("a stream ends with its exit")

    def session(
        self, commands: Sequence[str], env: Mapping[str, str], timeout: float
    ) -> Generator[Step, None, None]:
        endings = [_Ending() for _ in commands]
        finished_at: list[float] = []
        command = Command(
            argv=(*BASH, _SESSION, "bash"),
            timeout=timeout,
            env=env,
            stdin=_session_script(commands, endings),
            # After the last step the shell has a moment for its exit traps.
            enough=lambda: any(time.monotonic() > at + _GRACE_SECONDS for at in finished_at),
        )
        output, ooms, pauses = bytearray(), 0, list[float]()
        with closing(self._stream(command, pauses)) as stream:
            for item in stream:
                if isinstance(item, Exit):
                    if item.ending == "stopped" and (endings or self._stop.is_set()):
                        raise StoppedError
                    if endings:
                        yield Step(
                            "timeout" if item.code is None else "left-shell",
                            bytes(output),
                            item.code,
                            item.out_of_memory,
                        )
                    return
                data = item[1]
                while endings and data:
                    output += endings[0].feed(data)
                    if len(output) > STEP_OUTPUT_LIMIT:
                        # Whole lines only: half a secret could not be masked.
                        yield Step("flooded", bytes(output[:4096]).rpartition(b"\n")[0])
                        return
                    if endings[0].numbers is None:
                        break
                    (code, ooms_now), data = endings[0].numbers, endings.pop(0).rest
                    paused_at = time.monotonic()
                    yield Step("exited", bytes(output), code, ooms_now > ooms)
                    pauses.append(time.monotonic() - paused_at)
                    output, ooms = bytearray(), ooms_now
                    if not endings:
                        finished_at.append(time.monotonic())

    def _stream(
        self, command: Command, pauses: list[float]
    ) -> Generator[tuple[Stream, bytes] | Exit, None, None]:
        """The command's output, then its exit. However it is left, the command is ended.

        A number added to `pauses` lets a session go on, and gives it back the seconds it waited.
        """
        ending = _Ending()
        streams: dict[Stream, _Ending] = {"out": ending, "err": _Ending(ending.secret)}
        awaited = [ending] if command.leaves_jobs else list(streams.values())
        script = _launch_script(command, self._workdir, self._agent_path, ending.secret)
        cut: Exit | None = None
        with closing(self._connect()) as channel:
            deadline = time.monotonic() + command.timeout
            try:
                channel.send(b"%d\n%s" % (len(script), script))
                while any(each.numbers is None for each in awaited):
                    if pauses and not cut:
                        deadline += pauses.pop()
                        channel.send(b"go\n")
                    late = time.monotonic() > deadline
                    if cut and late:
                        break
                    if not cut and (late or self._stop.is_set() or command.enough()):
                        cut = Exit("timeout" if late else "stopped")
                        deadline = time.monotonic() + _GRACE_SECONDS
                        channel.send(b"stop\n")
                    received = channel.receive()
                    if received and (data := streams[received[0]].feed(received[1])):
                        yield received[0], data
            except EOFError:
                if cut is None:
                    raise self._lost() from None
            except GeneratorExit:
                if ending.numbers is None:
                    _abandon(channel, ending)
                raise
        code, ooms = ending.numbers or (None, 0)
        yield Exit(cut.ending, None, ooms > 0) if cut else Exit("exited", code, ooms > 0)


class _Ending:
    """Finds the secret line that ends a stream or a step, wherever chunks happen to split it."""

    def __init__(self, secret: str | None = None) -> None:
        self.secret = secret or os.urandom(16).hex()
        self._marker = _MARK + self.secret.encode()
        self.numbers: tuple[int, int] | None = None
        """The exit status and a count of OOM kills, once the line is whole."""
        self.rest = b""

    def feed(self, data: bytes) -> bytes:
        """The part that surely comes before the line."""
        if self.numbers is not None:
            return b""
        data, self.rest = self.rest + data, b""
        at = data.find(self._marker)
        if at < 0:
            at = data.rfind(_MARK, -len(self._marker))
            if at < 0 or not self._marker.startswith(data[at:]):
                return data
        self.rest = data[at:]
        if whole := re.match(rb" (\d+) (\d+)\n", self.rest[len(self._marker) :]):
            self.numbers = int(whole[1]), int(whole[2])
            self.rest = self.rest[len(self._marker) + whole.end() :]
        self.rest = self.rest if self.numbers else self.rest[:100]
        return data[:at]


def _abandon(channel: Channel, ending: _Ending) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    with suppress(EOFError):
        channel.send(b"stop\n")
        while ending.numbers is None and time.monotonic() < deadline:
            if (received := channel.receive()) and received[0] == "out":
                ending.feed(received[1])


def _quote(text: str) -> str:
    """One bash word in ASCII and on one line, so that neither locale nor line numbers matter."""
    raw = text.replace("\0", "").encode(errors="surrogateescape").decode("latin-1")
    return "$'" + re.sub(r"[^ -&(-\[\]-~]", lambda found: f"\\x{ord(found[0]):02x}", raw) + "'"


def _launch_script(command: Command, workdir: str, agent_path: str, marker: str) -> bytes:
    lines = [f"cd -- {_quote(workdir)} || exit 126"]
    lines += [
        f"[[ ! -e {path} && ! -L {path} ]] || rm -rf -- {path} || exit 126"
        for path in map(_quote, command.clears)
    ]
    # The program is found before the variables are set, so that a spec's PATH cannot hide it.
    lines.append(f"set -- {' '.join(map(_quote, command.argv))}")
    if "/" not in command.argv[0]:
        lines.append(
            f'PATH=$PATH:{agent_path}; __mdtest=$(type -P -- "$1") && set -- "$__mdtest" "${{@:2}}"'
        )
    lines += [f"export {_quote(f'{name}={value}')}" for name, value in command.env.items()]
    stdin = f" < <(printf %s {_quote(command.stdin)})" if command.stdin else ""
    lines.append(f'exec "$@"{stdin}')
    start = "start() {\n" + "\n".join(lines) + "\n}\n"
    call = f"launch {marker} {os.urandom(8).hex()} {'yes' if command.leaves_jobs else ''}\n"
    return (assets.script("ooms.sh") + assets.script("launch.sh") + start + call).encode()


def _session_script(commands: Sequence[str], endings: Sequence[_Ending]) -> str:
    """Each secret is printed from two halves, so no trace or dump of the script contains it."""
    parts = [f"unset __mdtest; eval {_quote(assets.script('ooms.sh') + assets.script('steps.sh'))}"]
    for command, ending in zip(commands, endings, strict=True):
        halves = f"{ending.secret[:16]} {ending.secret[16:]}"
        # As part of a list, a status that is passed on does not trip `set -e` a second time.
        parts.append(f"eval {_quote(command)}; {{ __mdtest_end {halves} && :; }} 2>/dev/null")
    return "; ".join(parts)
