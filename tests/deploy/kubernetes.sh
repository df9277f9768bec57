# shellcheck shell=bash
# A real cluster of two nodes, for a script that `isolate` has put in namespaces of its own. Nodes and pods are
# all on one bridge, 10.77.0.0/16. Only headless Services work, since there is no kube-proxy.

: "${work:?}"
cluster=$work/cluster
export KUBECONFIG=$cluster/kubeconfig KUBECACHEDIR=$cluster/cache HELM_CACHE_HOME=$cluster/helm

daemon() { "${@:2}" >"$cluster/$1.log" 2>&1 </dev/null & }

start_control_plane() {
  rm -rf "$cluster" && mkdir -p "$cluster"
  ip link add name lan type bridge && ip address add 10.77.0.1/16 dev lan && ip link set lan up
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,1,system:masters" >"$cluster/tokens"
  openssl genrsa -out "$cluster/accounts.key" 2>/dev/null
  {
    kubectl config set-cluster test --server https://10.77.0.1:6443 --insecure-skip-tls-verify
    kubectl config set-credentials admin --token "$token"
    kubectl config set-context test --cluster test --user admin
    kubectl config use-context test
  } >/dev/null
  daemon etcd etcd --data-dir /var/lib/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  daemon api kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.77.0.1 --cert-dir "$cluster" \
    --token-auth-file "$cluster/tokens" --service-cluster-ip-range 10.78.0.0/24 --service-account-issuer test \
    --service-account-key-file "$cluster/accounts.key" --service-account-signing-key-file "$cluster/accounts.key" \
    --kubelet-preferred-address-types InternalIP
  eventually kubectl get --raw /readyz
  daemon controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --flex-volume-plugin-dir /run/plugins
  daemon scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
  printf '.:53 {\n kubernetes cluster.local {\n kubeconfig %s\n }\n}\n' "$KUBECONFIG" >"$cluster/Corefile"
  daemon dns coredns -conf "$cluster/Corefile"
}

# Starts a node, given its number and the archives of the images that it is to have.
start_node() {
  daemon "node$1" unshare --net --mount --uts "$0" node "$@"
  local pid=$!
  eventually test -e "$cluster/node$1/started"
  ip link add "node$1" type veth peer name uplink netns $pid
  ip link set "node$1" master lan up
}

run_node() {
  local name=node$1 folder=$cluster/node$1 setting archive
  furnish
  hostname "$name"
  mkdir -p "$folder/cni" && touch "$folder/started"
  eventually ip link show uplink
  ip link add name pods type bridge && ip link set uplink master pods up
  ip address add "10.77.$1.1/16" dev pods && ip link set pods up && ip route add default via 10.77.0.1
  # The kubelet would set these for the whole machine.
  for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"$folder/${setting//[\/=]/-}"
    mount --bind "$folder/${setting//[\/=]/-}" "/proc/sys/${setting%=*}"
  done

  cat >"$folder/cni/pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "ipam": {
  "type": "host-local", "routes": [{"dst": "0.0.0.0/0"}],
  "ranges": [[{"subnet": "10.77.0.0/16", "rangeStart": "10.77.$1.2", "rangeEnd": "10.77.$1.254"}]]}}]}
END
  cat >"$folder/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$folder/cni" }
END
  cat >"$folder/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.77.0.1]
clusterDomain: cluster.local
resolvConf: ""
syncFrequency: 5s
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
volumePluginDir: /run/plugins
evictionHard: {memory.available: 1Mi}
END
  daemon "$name-containerd" containerd --config "$folder/containerd.toml"
  eventually ctr version
  for archive in "${@:2}"; do ctr --namespace k8s.io images import "$archive"; done
  exec kubelet --config "$folder/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "10.77.$1.1"
}
