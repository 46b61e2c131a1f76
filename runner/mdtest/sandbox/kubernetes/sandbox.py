"""One attempt's pod, with its workspace streamed in."""

import io
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import IO, Any

from mdtest.errors import SandboxError, StoppedError
from mdtest.events import Notice
from mdtest.sandbox import keeper, shell
from mdtest.sandbox.container import ContainerSandbox
from mdtest.sandbox.kubernetes import manifest
from mdtest.sandbox.kubernetes.files import Files
from mdtest.sandbox.kubernetes.manifest import KEEPER, LENT_AGENT, SANDBOX, VIEW, VIEW_FOLDER
from mdtest.sandbox.kubernetes.pod import Pod
from mdtest.sandbox.kubernetes.pods import Pods
from mdtest.sandbox.protocol import AGENT_FOLDER, Command, Request, Stream, Tool
from mdtest.text import one_line

_CHORE_SECONDS = 1800
_KILLED = (137, 143)
_HAS_AGENT = f"""
if PATH=$PATH:{AGENT_FOLDER}/bin type -P "$1" >/dev/null; then echo has-agent
elif compgen -G '/lib*/ld-linux*' >/dev/null; then echo has-glibc; fi
"""
_LEND_AGENT = f"""
[[ -x {AGENT_FOLDER}/bin/$1 ]] || exit 0
cp -R {AGENT_FOLDER}/. {VIEW_FOLDER}/agent && echo lent
"""


class PodKeeper(keeper.Keeper):
    """Says what became of the pod when the connection is lost."""

    def __init__(self, pod: Pod, image: str, stop: threading.Event) -> None:
        super().__init__(pod.connect(KEEPER, keeper.COMMAND), stop)
        self._pod, self._image, self._has_answered = pod, image, False

    def call(self, method: str, data: bytes | None = None, /, **arguments: object) -> Any:
        try:
            answer = super().call(method, data, **arguments)
        except SandboxError as error:
            if self.alive:
                raise
            if self._has_answered or not self._complaints:
                raise self._pod.lost() from None
            raise self._pod.loss(0) or SandboxError(
                f'mdtest cannot run its helper, which needs Python 3.8, in "{self._image}"; '
                f"set kubernetes_image to mdtest's own image ({one_line(str(error), 600)})"
            ) from None
        self._has_answered = True
        return answer


class KubernetesSandbox(ContainerSandbox):
    def __init__(self, pods: Pods, pod: Pod, request: Request, files: Files) -> None:
        self._pods, self._pod, self._request, self._files = pods, pod, request, files
        context = pods.context
        self._images = manifest.images_of(request, context.project.settings)
        inside = shell.Shell(
            self._connector(SANDBOX),
            pod.lost,
            str(context.project.workdir),
            context.stop,
            agent_folders=(AGENT_FOLDER, LENT_AGENT),
        )
        self._outside = shell.Shell(self._connector(KEEPER), pod.lost, "/", context.stop)
        helper = PodKeeper(pod, self._images[KEEPER], context.stop)
        super().__init__(context, inside, helper, VIEW, layered=False)
        self._closed = False

    def populate(self) -> None:
        """Bring in the workspace and the agent."""
        owner = manifest.user_of(self._context)
        self._keeper.call("open", view=VIEW, work="empty", home="empty", owner=owner)
        if self._request.workspace == "private":
            archive, part = self._files.archive()
            self._keeper.upload(archive, f"views/{VIEW}/{part}")
        if self._request.tool and self._request.needs_tool:
            self._supply(self._request.tool)

    def service_logs(self) -> dict[str, bytes]:
        return self._pod.service_logs()

    def keep_as_base(self) -> None:
        try:
            # Jobs that `init` left must not write while its work is read.
            with closing(self._pod.connect(SANDBOX, (*shell.BASH, "kill -KILL -1"))) as killing:
                while not self._context.stop.is_set():
                    killing.receive()
        except EOFError:
            pass
        base = tempfile.TemporaryFile()  # noqa: SIM115 - Files closes it
        try:
            tar = ("tar", "--format=posix", "--sparse", "-I", "gzip -1", "-C", VIEW_FOLDER, "-cf-")
            self._chore(self._outside, (*tar, "work", "home"), "copy what `init` built", base)
            self._files.rebase(base)
        except BaseException:
            base.close()
            raise
        finally:
            self.discard()

    def close(self) -> None:
        if self._closed or not self._context.keep:
            return self.discard()
        self._closed = True
        self._keeper.close()
        self._pod.hang_up()
        self._pods.leave(self._pod.name)
        context = self._context.project.settings.kubernetes_context
        kubectl = (
            f"kubectl {f'--context {context} ' if context else ''}-n {self._pods.api.namespace}"
        )
        message = (
            f"kept the pod of {self._request.label} for a day; enter it with "
            f"`{kubectl} exec -it {self._pod.name} -c {SANDBOX} -- bash`, and remove it with "
            f"`{kubectl} delete pod {self._pod.name}`, or all that was kept with `mdtest clean`"
        )
        return self._context.emit(Notice(level="info", message=message))

    def discard(self) -> None:
        """Close, even where sandboxes are kept."""
        if not self._closed:
            self._closed = True
            self._keeper.close()
            self._pod.remove()

    def _connector(self, container: str) -> Callable[[], Any]:
        return lambda: self._pod.connect(container, shell.COMMAND)

    def raise_if_lost(self, code: int | None) -> None:
        # The cluster may have killed it along with its pod.
        if code in _KILLED and (loss := self._pod.loss(0)):
            raise loss

    def _supply(self, tool: Tool) -> None:
        image, lender = self._images[SANDBOX], self._images[KEEPER]
        said = self._script(self._shell, _HAS_AGENT, tool, "look for the agent")
        if b"has-agent" in said:
            return
        if b"has-glibc" not in said:
            raise SandboxError(
                f'the image "{image}" has neither `{tool.program}` nor the glibc that it needs '
                "(Alpine has musl); use an image based on Debian, Ubuntu or Fedora, or "
                "install the agent in it"
            )
        if image == lender or not self._script(self._outside, _LEND_AGENT, tool, "copy the agent"):
            raise SandboxError(
                f'the image "{image}" has no `{tool.program}`, and mdtest has none to lend; '
                f"set kubernetes_image to mdtest's own image, built with AGENT={tool.name}"
            )

    def _script(self, where: shell.Shell, script: str, tool: Tool, doing: str) -> bytes:
        output = io.BytesIO()
        self._chore(where, (*shell.BASH, script, "bash", tool.program), doing, output)
        return output.getvalue()

    def _chore(self, where: shell.Shell, argv: Sequence[str], doing: str, into: IO[bytes]) -> None:
        complaints = io.BytesIO()

        def collect(stream: Stream, data: bytes) -> None:
            (into if stream == "out" else complaints).write(data)

        try:
            ended = where.run(Command(argv, _CHORE_SECONDS), collect)
        except OSError as error:
            raise SandboxError(f"could not {doing} ({error}); make room in TMPDIR") from None
        if ended.ending == "stopped":
            raise StoppedError
        if ended.code != 0:
            said = one_line(complaints.getvalue().decode(errors="replace") or ended.ending, 500)
            raise self._pod.loss(0) or SandboxError(
                f"could not {doing} ({said}); check its permissions, and the node's disk space"
            )
