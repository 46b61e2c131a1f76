"""The Kubernetes back end. Only opening a sandbox imports the client, an optional extra."""

import re
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from mdtest.errors import SandboxError, ServiceError
from mdtest.events import Notice
from mdtest.sandbox.kubernetes import manifest
from mdtest.sandbox.kubernetes.files import Files
from mdtest.sandbox.once import Once
from mdtest.sandbox.protocol import Context, Request, Sandbox
from mdtest.specs.project import Project, is_dockerfile
from mdtest.specs.settings import Settings

if TYPE_CHECKING:
    from mdtest.sandbox.kubernetes.pod import Pod
    from mdtest.sandbox.kubernetes.pods import Pods

_NO_CLIENT = (
    'sandbox = "kubernetes" needs the Kubernetes client; '
    "in your clone of mdtest, run: pip install '.[kubernetes]'"
)
_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
_LACKED_RIGHTS = re.compile(rb"(?i)operation not permitted|permission denied")


class KubernetesBackend:
    def __init__(self) -> None:
        self._pods: Pods | None = None
        self._demoted: set[str] = set()

    def attach(self, context: Context) -> None:
        self._context = context
        self._once = Once(context.stop)
        self._files = Files(context, self._once)

    def refusal(self, request: Request, settings: Settings) -> str | None:
        if find_spec("kubernetes") is None:
            return _NO_CLIENT
        if request.engine_socket:
            return (
                "a pod gets no Docker socket; run specs with `docker: true` with --sandbox docker"
            )
        if request.workspace == "real":
            return (
                "soft isolation mounts the real folder, which a pod cannot see; "
                "use --isolation strict, or --sandbox docker"
            )
        images = [request.image, *(service.image for service in request.services.values())]
        if dockerfile := next(filter(is_dockerfile, images), None):
            return (
                f"a cluster cannot build {dockerfile}; build and push the image yourself and "
                "give its name, or use --sandbox docker"
            )
        if not (settings.kubernetes_image or request.image):
            return (
                "a cluster cannot build mdtest's own image; build and push it as "
                "docs/kubernetes.md says and name it in kubernetes_image, or set `image`"
            )
        for name in request.services:
            if not _HOST_NAME.fullmatch(name.lower()):
                return (
                    f'the service "{name}" cannot have that host name in a pod; '
                    "name it with letters, digits and inner hyphens"
                )
        return None

    def image_id(self, request: Request) -> str:
        self._admit(request)
        images = manifest.images_of(request, self._context.project.settings)
        return " ".join(
            self._once.get(("id", image), partial(self._identify, image, request.lifetime))
            for container, image in images.items()
            if container != manifest.KEEPER
        )

    def describe(self) -> str:
        pods = self._connect()
        pods.ask(lambda: pods.api.labelled(f"{manifest.SESSION}={pods.session}"))
        return f'Kubernetes at {pods.api.address}, in the namespace "{pods.api.namespace}"'

    def method(self) -> str:
        return "a copy streamed to each pod"

    def open(self, request: Request) -> Sandbox:
        pod = self._start(request)
        from mdtest.sandbox.kubernetes.sandbox import KubernetesSandbox

        sandbox = None
        try:
            sandbox = KubernetesSandbox(self._connect(), pod, request, self._files)
            sandbox.populate()
        except BaseException:
            (sandbox.discard if sandbox else pod.remove)()
            raise
        return sandbox

    def close(self) -> None:
        self._once.settle(2)
        if self._pods:
            self._pods.close()
        self._files.close()

    def _admit(self, request: Request) -> None:
        if refusal := self.refusal(request, self._context.project.settings):
            raise SandboxError(refusal)

    def _identify(self, image: str, patience: float) -> str:
        """Only a node can tell what a name stands for."""
        pods = self._connect()
        from mdtest.sandbox.kubernetes.pod import Pod

        description = manifest.probe_pod(self._context, image, pods.session)
        pod = Pod(pods, Request(manifest.PROBE, lifetime=patience), description)
        try:
            return pod.identify()
        finally:
            pod.remove()

    def _start(self, request: Request) -> "Pod":
        self._admit(request)
        pods = self._connect()
        from mdtest.sandbox.kubernetes.pod import Pod

        while True:
            demoted = frozenset(self._demoted)
            description = manifest.sandbox_pod(self._context, request, pods.session, demoted)
            pod = Pod(pods, request, description)
            try:
                pod.start()
            except BaseException as error:
                pod.remove()
                if isinstance(error, ServiceError) and self._demote(request, error, demoted):
                    continue
                raise
            return pod

    def _demote(self, request: Request, error: ServiceError, demoted: frozenset[str]) -> bool:
        """Many images start as root only to switch users, which takes capabilities."""
        image = request.services[error.service].image
        if image in demoted or not _LACKED_RIGHTS.search(error.logs[error.service]):
            return False
        self._demoted.add(image)
        self._connect().say_once(
            image,
            f'the service "{error.service}" lacked rights, since pods have no capabilities; '
            f"starting it as user {manifest.SERVICE_USER}",
        )
        return True

    def _connect(self) -> "Pods":
        return self._pods or self._once.get("cluster", self._first_connection)

    def _first_connection(self) -> "Pods":
        _need_client()
        from mdtest.sandbox.kubernetes.pods import Pods

        self._pods = Pods(self._context)
        if self._context.project.settings.network == "none":
            message = (
                'network = "none" does not cut a pod off by itself; the namespace needs the '
                "NetworkPolicy in docs/kubernetes.md"
            )
            self._context.emit(Notice(level="warning", message=message))
        return self._pods


def sweep(project: Project, *, kept_too: bool) -> int:
    """Remove the pods that dead runs left in the project's namespace, and count them."""
    _need_client()
    from mdtest.sandbox.kubernetes import api, pods

    cluster = api.Api(project.settings)
    try:
        return pods.sweep(cluster, kept_by=str(project.workdir) if kept_too else None)
    finally:
        cluster.close()


def _need_client() -> None:
    if find_spec("kubernetes") is None:
        raise SandboxError(_NO_CLIENT)
