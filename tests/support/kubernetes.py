"""A real one-node cluster for the tests, and namespaces in it that grant only the shipped Role."""

import base64
import contextlib
import fcntl
import io
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path

import yaml

from support.machine import REPOSITORY, program, unavailable
from support.model import ModelClient
from support.project import wait_until

ROLE = REPOSITORY / "deploy" / "kubernetes-role.yaml"
MDTEST_IMAGE, PYTHON_IMAGE, REDIS_IMAGE = (
    f"localhost/{name}:test" for name in ("mdtest", "python", "redis")
)
_HERE = Path(__file__).parent
_PACKAGES = (
    *(f"kubernetes-{part}=1.34" for part in ("server", "client", "node")),
    "etcd",
    "cni-plugins",
)
# Not below HOME, which every test run replaces, nor below /var/lib, which the cluster covers.
_CACHE = Path(os.environ.get("MDTEST_CLUSTER_DIR", "/var/cache/mdtest-cluster"))
_NODE_ADDRESS = "10.99.0.1"


class ClusterModelClient(ModelClient):
    @property
    def base_url(self):
        return f"http://{_NODE_ADDRESS}:8080/{self.name}"


class Cluster:
    """The administrator's view. mdtest itself only ever gets a `Namespace`'s kubeconfig."""

    def __init__(self, folder, port):
        self.folder, self.port = folder, port
        self.server = f"https://127.0.0.1:{port}"
        self._token = (folder / "tokens.csv").read_text().partition(",")[0]
        tls = ssl.create_default_context(cafile=folder / "cert.pem")
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def call(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{kind}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.server + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=30) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise OSError(f"{method} {path}: {error.read().decode()}") from None

    def finds(self, path):
        with contextlib.suppress(OSError):
            return self.call("GET", path)

    def is_ready(self):
        node = self.finds("/api/v1/nodes/node")
        return node and not node["spec"].get("taints")

    def ctr(self, *args, **options):
        command = ["ctr", "--address", self.folder / "containerd.sock", "-n", "k8s.io", *args]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout

    def running(self, namespace, pod=None):
        """The ids of the namespace's containers, or one pod's, that really run on the node."""
        label = f'labels."io.kubernetes.pod.namespace"=={namespace}'
        label += f',labels."io.kubernetes.pod.name"=={pod}' if pod else ""
        known = self.ctr("containers", "list", "--quiet", label, text=True).split()
        tasks = self.ctr("tasks", "list", text=True).splitlines()
        return {task.split()[0] for task in tasks if "RUNNING" in task} & set(known)

    def load(self, engine, images):
        """Copies images from the Docker engine, as localhost/NAME:test for each NAME: image."""
        for name, image in images.items():
            engine.api.tag(image, f"localhost/{name}", "test")
        names = [f"localhost/{name}:test" for name in images]
        with subprocess.Popen(["docker", "save", *names], stdout=subprocess.PIPE) as save:
            self.ctr("images", "import", "-", stdin=save.stdout)

    def model(self):
        return ClusterModelClient("bridge", self.folder / "model", uuid.uuid4().hex)

    def namespace(self, *, without=None, labels=None):
        """A new one. `without` names a resource to take out of the Role."""
        name = f"test-{uuid.uuid4().hex[:8]}"
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        namespace = Namespace(self, name, self.folder / f"{name}.kubeconfig")
        role = yaml.safe_load(ROLE.read_text())
        for rule in role["rules"]:
            rule["resources"] = [each for each in rule["resources"] if each != without]
        role["rules"] = [rule for rule in role["rules"] if rule["resources"]]
        rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{name}"
        self.call("POST", f"{rbac}/roles", role)
        binding = {
            "metadata": {"name": "mdtest"},
            "roleRef": {"kind": "Role", "name": role["metadata"]["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": "runner", "namespace": name}],
        }
        self.call("POST", f"{rbac}/rolebindings", binding)
        namespace.call("POST", "serviceaccounts", {"metadata": {"name": "runner"}})
        token = namespace.call("POST", "serviceaccounts/runner/token", {})["status"]["token"]
        authority = base64.b64encode((self.folder / "cert.pem").read_bytes()).decode()
        address = {"server": self.server, "certificate-authority-data": authority}
        context = {"cluster": "test", "user": "runner", "namespace": name}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": address}],
            "users": [{"name": "runner", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        namespace.kubeconfig.write_text(json.dumps(config))
        wait_until(lambda: self.finds(f"/api/v1/namespaces/{name}/serviceaccounts/default"))
        # Rights come from a cache, which follows a moment after they are granted.
        asked = {"namespace": name, "verb": "get", "resource": "pods", "subresource": "log"}
        review = {"user": f"system:serviceaccount:{name}:runner", "resourceAttributes": asked}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: self.call("POST", reviews, {"spec": review})["status"]["allowed"])
        return namespace


@dataclass
class Namespace:
    cluster: Cluster
    name: str
    kubeconfig: Path

    def call(self, method, path, body=None):
        return self.cluster.call(method, f"/api/v1/namespaces/{self.name}/{path}", body)

    def pods(self):
        return self.call("GET", "pods")["items"]

    def running(self, pod=None):
        """With no `pod`, this includes deleted ones that the kubelet has yet to stop."""
        return self.cluster.running(self.name, pod)

    def only_pod(self):
        (pod,) = self.pods()
        return pod["metadata"]["name"]

    def quota(self, **hard):
        self.call("POST", "resourcequotas", {"metadata": {"name": "q"}, "spec": {"hard": hard}})
        wait_until(lambda: self.call("GET", "resourcequotas/q")["status"].get("used"))

    def audit(self):
        """Each request that mdtest made here, with its address and body, as the API logged it."""
        lines = (self.cluster.folder / "audit.log").read_text().splitlines()
        return [line for line in lines if f"system:serviceaccount:{self.name}:runner" in line]


@contextlib.contextmanager
def start_cluster(engine, images):
    """A cluster that has `images`, and the scripted model in its network. It ends with us."""
    if sys.platform != "linux" or os.geteuid() != 0:
        unavailable("only root on Linux can start the test cluster")
    for name in ("containerd", "ctr", "docker", "ip", "nsenter", "openssl", "runc", "unshare"):
        program(name)
    environment = {"PATH": f"{_install()}:{os.environ['PATH']}"}
    folder = Path(tempfile.mkdtemp(prefix="mdtest-cluster-", dir=_CACHE))
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        guests = stack.enter_context(contextlib.ExitStack())
        # Leaving the block closes its stdin, and so does our death.
        node = stack.enter_context(
            subprocess.Popen(
                ["bash", _HERE / "kubernetes_node.sh", folder],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        )
        wait_until(lambda: (folder / "started").exists() or node.poll() is not None)
        if node.poll() is not None:
            log.seek(0)
            unavailable(f"the test cluster cannot start on this machine: {log.read()}")

        def run_inside(*args, **options):
            spaces = f"/proc/{int((folder / 'pid').read_text())}/ns"
            enter = ["nsenter", f"--net={spaces}/net", f"--pid={spaces}/pid_for_children"]
            command = [*enter, sys.executable, "-P", *map(str, args)]
            guest = subprocess.Popen(command, stdout=log, start_new_session=True, **options)
            guests.enter_context(guest)

        with socket.create_server(("127.0.0.1", 0), backlog=256) as door:
            number = door.fileno()
            run_inside(_HERE / "kubernetes_relay.py", number, pass_fds=[number], env=environment)
            cluster = Cluster(folder, door.getsockname()[1])
        (folder / "model").mkdir()
        bound = {**environment, "BIND": _NODE_ADDRESS}
        run_inside(_HERE / "scripted_model.py", 8080, folder / "model", env=bound)
        wait_until((folder / "containerd.sock").exists)
        cluster.load(engine, {"pause": _pause_image(engine, images["python"]), **images})
        wait_until(cluster.is_ready, 120, "the cluster's node")
        yield cluster


def _pause_image(engine, base):
    recipe = f'FROM {base}\nCMD ["bash", "-c", "trap exit TERM; sleep infinity & wait"]\n'
    return engine.images.build(fileobj=io.BytesIO(recipe.encode()), forcerm=True)[0].id


def _install():
    """The folder of the cluster's programs, which come from conda-forge once."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    prefix, stamp = _CACHE / "programs", _CACHE / "installed"
    with open(_CACHE / "lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text().split() != list(_PACKAGES):
            micromamba = shutil.which("micromamba") or unavailable("the cluster needs micromamba")
            shutil.rmtree(prefix, ignore_errors=True)
            where = ["--root-prefix", _CACHE / "mamba", "--prefix", prefix]
            source = ["--override-channels", "--channel", "conda-forge"]
            command = [micromamba, "create", "--yes", *where, *source, *_PACKAGES]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                unavailable(f"micromamba could not install the cluster: {done.stderr[-1000:]}")
            stamp.write_text(" ".join(_PACKAGES))
    return prefix / "bin"
