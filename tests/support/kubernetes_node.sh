#!/bin/bash
# A one-node cluster in network, mount and PID namespaces of its own, with no way out.
# Usage: kubernetes_node.sh FOLDER. It runs until its stdin closes, then removes all that it made.
# Needs root, containerd and runc, and on PATH a conda prefix with etcd, Kubernetes and CNI plugins.
set -euo pipefail
state=$1 ip=10.99.0.1 cgroup=${1##*/}
cd "$state"

configure() {
  local token plugins images=$state/containerd
  # Where there is memory to spare, images are much quicker to import and to remove in it.
  (($(awk '/^MemAvailable/ {print $2}' /proc/meminfo) < 8000000)) || images=/run/images
  plugins=$(dirname "$(command -v kubelet)")/../lib/cni
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=mdtest-test \
    -addext "subjectAltName=IP:127.0.0.1,IP:$ip" -keyout key.pem -out cert.pem 2>/dev/null
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: t
clusters: [{name: t, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $state/cert.pem}}]
users: [{name: t, user: {token: "$token"}}]
contexts: [{name: t, context: {cluster: t, user: t}}]
END
  cat >containerd.toml <<END
version = 2
root = "$images"
state = "/run/containerd"
grpc.address = "$state/containerd.sock"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true
cni = {bin_dir = "$plugins", conf_dir = "$state/net.d"}
END
  mkdir net.d
  cat >net.d/10.conflist <<END
{"cniVersion": "0.4.0", "name": "t", "plugins": [{"type": "bridge", "bridge": "cni0",
 "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.98.0.0/24"}}]}
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$state/containerd.sock
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: $state/cert.pem}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupRoot: /$cgroup
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
protectKernelDefaults: true
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
  cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{level: Request, userGroups: ["system:serviceaccounts"]}]
END
}

# PID 1 of the cluster: when it ends, so does every process and mount of the cluster.
inside() {
  local setting
  ip link set lo up
  ip link add node0 type bridge
  ip address add "$ip/32" dev node0
  ip link set node0 up
  mkdir -p var/{lib,log} sysctl
  mount -t tmpfs tmpfs /run
  mount --bind var/lib /var/lib
  mount --bind var/log /var/log
  # The kubelet reads these private copies, finds what it wants, and leaves the real ones alone.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"sysctl/${setting//\//.}"
    mount --bind "sysctl/${setting//\//.}" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
  # In memory, since an image import would stall every write behind its own.
  etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 &>etcd.log &
  containerd --config containerd.toml &>containerd.log &
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$ip" \
    --service-cluster-ip-range 10.97.0.0/24 --authorization-mode RBAC --token-auth-file tokens.csv \
    --tls-cert-file cert.pem --tls-private-key-file key.pem \
    --audit-policy-file audit.yaml --audit-log-path audit.log \
    --service-account-issuer "https://$ip:6443" --service-account-key-file key.pem \
    --service-account-signing-key-file key.pem --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate cert.pem --kubelet-client-key key.pem &>apiserver.log &
  {
    until kubectl --kubeconfig kubeconfig --cache-dir cache get --raw /readyz; do sleep 0.5; done
    kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
      --root-ca-file cert.pem --service-account-private-key-file key.pem \
      --flex-volume-plugin-dir "$state/flex" &>controller.log &
    kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 &>scheduler.log &
    kubelet --config kubelet.yaml --kubeconfig kubeconfig --hostname-override node \
      --node-ip "$ip" --volume-plugin-dir "$state/flex" &>kubelet.log &
  } &>/dev/null &
  touch started
  while read -r _; do :; done
}

clean_up() {
  local folder tries
  for folder in "${cgroups[@]}"; do
    for ((tries = 0; tries < 50; tries++)); do
      [ -d "$folder" ] || break
      find "$folder" -depth -type d -delete 2>/dev/null || sleep 0.2
    done
  done
  rm -rf --one-file-system "$state"
}

if [ $$ = 1 ]; then
  inside
  exit
fi
cgroups=("/sys/fs/cgroup/$cgroup")
if [ ! -e /sys/fs/cgroup/cgroup.controllers ]; then
  cgroups=(/sys/fs/cgroup/*/)
  cgroups=("${cgroups[@]/%/$cgroup}")
fi
trap clean_up EXIT
configure
mkdir -p "${cgroups[@]}"
(
  echo "$BASHPID" >pid
  exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$state"
)
