#!/bin/bash
# The one node of `cargo xtask cluster`, which passes NODE_NAME, NODE_IP, STATE (a folder for keys and logs),
# KUBERNETES and RUNTIME (installed programs). Everything runs below one `unshare`, and ends with it.
set -euo pipefail

if [ "$1" = enter ]; then
  shift
  for cgroup in "$@"; do echo $$ >"$cgroup/cgroup.procs"; done
  exec unshare --pid --fork --kill-child --mount --net --uts --ipc --mount-proc ${1:+--cgroup} \
    bash "$0" inside ${1:+own-cgroups}
fi

POD_NETWORK=10.244.0.0/16
BRIDGE_IP=10.244.0.1
SERVICE_NETWORK=10.96.0.0/16

seal_files() {
  mount -t tmpfs tmpfs /run
  mkdir /run/state /run/kubernetes /run/runtime
  mount --bind "$STATE" /run/state
  mount --bind "$KUBERNETES/.." /run/kubernetes
  mount --bind "$RUNTIME" /run/runtime
  mount -t tmpfs tmpfs /var/lib
  mount -t tmpfs tmpfs /var/log
  hostname "$NODE_NAME"

  # The kubelet insists on three kernel settings that are not the node's alone. It gets files that hold them.
  for folder in kernel vm; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
  for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

# Mounted afresh in our cgroup namespace, each hierarchy has the node's own group as its root.
seal_cgroups() {
  findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS >/run/hierarchies
  while read -r target type options; do
    umount "$target"
    mount -t "$type" -o "$(sed 's/,release_agent=[^,]*//' <<<"$options")" cgroup "$target"
  done </run/hierarchies
}

# There is no default route, so neither an image pull nor a stray request can leave.
seal_network() {
  until ip link show eth0 >/dev/null 2>&1; do sleep 0.05; done
  ip address add "$NODE_IP/30" dev eth0
  ip link add cni0 address 02:00:0a:f4:00:01 type bridge
  ip address add $BRIDGE_IP/16 dev cni0
  for interface in lo eth0 cni0; do ip link set $interface up; done
  ip route add $SERVICE_NETWORK dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}

certificate() { # NAME SUBJECT [OPENSSL OPTIONS]
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -keyout "$1.key" -out "$1.crt" \
    -subj "$2" "${@:3}" 2>/dev/null
}

make_keys() {
  local leaf=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
  certificate ca /CN=brixbench-ca
  certificate server "/CN=$NODE_NAME" "${leaf[@]}" -addext extendedKeyUsage=serverAuth \
    -addext "subjectAltName=IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc"
  certificate api-client /O=system:masters/CN=kube-apiserver "${leaf[@]}" -addext extendedKeyUsage=clientAuth
  openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
  local token
  token=$(openssl rand -hex 24)
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<EOF
apiVersion: v1
kind: Config
current-context: brixbench-sandbox
contexts:
- name: brixbench-sandbox
  context: {cluster: brixbench-sandbox, user: admin}
clusters:
- name: brixbench-sandbox
  cluster:
    server: https://$NODE_IP:6443
    certificate-authority-data: $(base64 -w0 ca.crt)
users:
- name: admin
  user:
    token: "$token"
EOF
  chmod 600 kubeconfig
}

write_configuration() {
  mkdir /run/cni
  cat >/run/cni/bridge.conflist <<EOF
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$POD_NETWORK"}}]}
EOF
  cat >containerd.toml <<EOF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "brixbench.local/pause:dev"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
stats_collect_period = 600
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/run/runtime/usr/lib/cni"
conf_dir = "/run/cni"
EOF
  cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $NODE_IP
tlsCertFile: /run/state/server.crt
tlsPrivateKeyFile: /run/state/server.key
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: false}
  x509: {clientCAFile: /run/state/ca.crt}
authorization: {mode: Webhook}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /var/lib/volume-plugins
clusterDNS: [$BRIDGE_IP]
clusterDomain: cluster.local
resolvConf: ""
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
localStorageCapacityIsolation: false
featureGates: {KubeletInUserNamespace: true}
evictionHard: {memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
serializeImagePulls: false
# Operators wait for the certificate that they have just put into a mounted Secret.
syncFrequency: 5s
kubeAPIQPS: 200
kubeAPIBurst: 400
EOF
  cat >registry.yaml <<EOF
version: 0.1
log: {level: warn}
storage: {filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: "$NODE_IP:5000", tls: {certificate: server.crt, key: server.key}}
EOF
  cat >Corefile <<EOF
. {
  bind $BRIDGE_IP
  kubernetes cluster.local {
    kubeconfig /run/state/kubeconfig brixbench-sandbox
  }
}
EOF
}

start() { "$@" >>"$1.log" 2>&1 3<&- & }

start_api() {
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address="$NODE_IP" --advertise-address="$NODE_IP" \
    --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv --client-ca-file=ca.crt \
    --authorization-mode=RBAC --service-cluster-ip-range=$SERVICE_NETWORK --allow-privileged \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.key \
    --service-account-signing-key-file=accounts.key --kubelet-preferred-address-types=InternalIP \
    --kubelet-client-certificate=api-client.crt --kubelet-client-key=api-client.key \
    --kubelet-certificate-authority=ca.crt --enable-priority-and-fairness=false --profiling=false \
    --feature-gates=SizeBasedListCostEstimate=false
  api=$!
}

seal_files
if [ "${2:-}" = own-cgroups ]; then seal_cgroups; fi
mount --make-rshared /
seal_network
cd /run/state
make_keys
write_configuration
mkfifo restart-api
export PATH=/run/kubernetes/bin:/run/runtime/usr/bin:/run/runtime/usr/sbin:$PATH HOME=/run
# A larger heap between collections is the cheapest cut in the daemons' CPU time.
export GOGC=200

SSL_CERT_FILE=/run/state/ca.crt start containerd --config containerd.toml
start docker-registry serve registry.yaml
start etcd --data-dir /var/lib/etcd --unsafe-no-fsync --logger zap --log-level warn
start_api
until kubectl --kubeconfig kubeconfig get --raw /readyz >/dev/null 2>&1; do
  kill -0 "$api"
  sleep 0.5
done

control=(--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000)
start kube-controller-manager "${control[@]}" --root-ca-file=ca.crt --service-account-private-key-file=accounts.key \
  --flex-volume-plugin-dir=/var/lib/volume-plugins --node-monitor-grace-period=10m \
  --controllers='*,-persistentvolume-attach-detach-controller,-horizontal-pod-autoscaler-controller'
start kube-scheduler "${control[@]}"
start kube-proxy --kubeconfig=kubeconfig --proxy-mode=iptables --cluster-cidr=$POD_NETWORK --oom-score-adj=0 \
  --iptables-min-sync-period=100ms --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 \
  --conntrack-tcp-timeout-close-wait=0 --healthz-bind-address=127.0.0.1:10256
start kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --node-ip="$NODE_IP" --housekeeping-interval=60s \
  --node-labels=nvidia.com/gpu.product=not-a-real-gpu
start coredns -conf Corefile

exec 3<>restart-api
while read -r seconds <&3; do
  kill -KILL "$api" || true
  wait "$api" || true
  touch api-stopped
  sleep "$seconds"
  start_api
done
