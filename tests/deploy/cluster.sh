#!/usr/bin/env bash
# Installs the chart on a cluster of two nodes, and renders the example's frames while one server is killed and
# all are rolled. No frame may be started twice. The logs stay in target/deploy/cluster.
set -euo pipefail
# shellcheck source=tests/deploy/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=tests/deploy/kubernetes.sh
. tests/deploy/kubernetes.sh
[ "${1:-}" != node ] || run_node "${@:2}"
[ "${1:-}" = inside ] || isolate tests/deploy/cluster.sh
furnish
PATH=$PWD/target/stage/server/bin:$PATH
rm -rf "$work"/{run,tmp}
# This frame outlasts the roll on two cores, and needs more samples on more. Its launches are short, since a move must
# wait for those that the driver has.
long_options=(--width 3840 --samples $((40 * $(nproc))))

step "Starting the cluster"
start_control_plane
trap '[ $? = 0 ] || kubectl get pods,events -o wide | tail -40' EXIT
printf 'FROM %s\nCMD ["sleep", "infinity"]\n' "$demo_image" >/run/Pause
podman build --quiet --pull-never --tag pause --file /run/Pause "$(mktemp -d -p /run)" >/dev/null
podman save --quiet --multi-image-archive --output "$cluster/images.tar" pause "$server_image" "$demo_image"
for node in 1 2; do start_node $node "$cluster/images.tar"; done
eventually kubectl wait --for condition=Ready node/node1 node/node2
rm "$cluster/images.tar"

step "Installing the chart, as docs/farm.md says"
export TELECLD_STATE_DIR=$cluster/farm
publish() {
  kubectl create secret generic telecl-farm --from-file "$cluster/farm/authority.pem" --from-file "$cluster/farm/deny-list" \
    --dry-run=client -o yaml | kubectl apply -f -
}
telecld invite render --deny-list "$cluster/farm/deny-list" --address telecl.default.svc:7463 |
  kubectl create secret generic telecl-invite --from-file url=/dev/stdin
touch "$cluster/farm/deny-list"
publish
echo '{image: {repository: localhost/telecl-server}, nodeSocket: {enabled: true}, drainSeconds: 30,
  settings: {max_device_sessions: 6, quota: {memory: 2GiB}}}' |
  helm install telecl deploy/helm/telecl --values - >/dev/null
kubectl rollout status daemonset/telecl --timeout 5m

mkdir -m 777 "$cluster/frames" "$cluster/direct"
kubectl apply -f - <<END
{apiVersion: v1, kind: PersistentVolume, metadata: {name: frames},
 spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], hostPath: {path: "$cluster/frames"}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: shell}, spec: {
  automountServiceAccountToken: false, terminationGracePeriodSeconds: 0, securityContext: {supplementalGroups: [7463]},
  volumes: [{name: socket, hostPath: {path: /run/telecl}}],
  containers: [{name: shell, image: "localhost/$demo_image", command: [sleep, infinity],
    volumeMounts: [{name: socket, mountPath: /run/telecl}]}]}}
END
kubectl wait --for condition=Ready pod/shell --timeout 5m

step "The Service's SRV records, and the node's socket"
visitor=$(telecld invite visitor --address _telecl._tcp.telecl.default.svc)
kubectl exec shell -- telecl devices --servers "$visitor" | tee "$cluster/devices"
[ "$(grep -c ' node=node[12]$' "$cluster/devices")" = 2 ] || fail "the name did not lead to both servers"
kubectl exec shell -- telecl doctor --servers unix:///run/telecl/telecld.sock

step "Rendering"
sed "s|image: |image: localhost/|" deploy/kubernetes/render-job.yaml | kubectl apply -f -
has_frames() { [ "$(find "$cluster/frames" -name '*.png' | wc -l)" -ge "$1" ]; }
# Stops a worker in the middle of a frame, so that the frame cannot finish before its pod has gone.
# shellcheck disable=SC2016
holds_a_frame() {
  kubectl exec "$1" -c telecld -- sh -c 'kill -STOP $(telecld sessions --json | sed -n "s/.*\"pid\": \([0-9]*\).*/\1/p")'
}
eventually has_frames 2
victim=$(kubectl get pods --selector app.kubernetes.io/name=telecl -o name | sed -n 1p)
eventually holds_a_frame "$victim"
step "Deleting $victim, with no time to drain"
kubectl delete "$victim" --grace-period 1
eventually has_frames 8
kubectl rollout status daemonset/telecl --timeout 5m

step "Rolling the DaemonSet, under a frame that outlasts every drain"
kubectl exec shell -- env TELECL_SERVERS="$visitor" TELECL_DEVICES=1 TELECL_STATS=1 \
  raytrace /tmp/long.png "${long_options[@]}" >"$cluster/long.log" 2>&1 &
long_frame=$!
has_begun() { kubectl get pods --selector app.kubernetes.io/name=telecl -o name | xargs -I{} kubectl exec {} -c telecld -- telecld sessions | grep visitor; }
eventually has_begun
kubectl rollout restart daemonset/telecl
kubectl rollout status daemonset/telecl --timeout 10m
kill -0 $long_frame || fail "the long frame was over before the roll was: $(cat "$cluster/long.log")"
wait $long_frame || fail "the long frame was lost: $(cat "$cluster/long.log")"
grep "moved directly" "$cluster/long.log" || fail "the long frame was not moved: $(cat "$cluster/long.log")"
kubectl wait --for condition=Complete job/render --timeout 20m
starts=$(kubectl get pods --selector job-name=render -o name | wc -l)
echo "The 24 frames were started $starts times."
[ "$starts" = 24 ] || fail "a frame was started twice"

step "A revocation reaches both servers through the Secret"
telecld revoke visitor
publish
is_refused_by_both() { [ "$(kubectl exec shell -- telecl devices --servers "$visitor" 2>&1 | grep -c revoked)" = 2 ]; }
eventually is_refused_by_both

step "Comparing with frames that are rendered directly"
# shellcheck disable=SC2016
podman run --rm --network none --volume "$PWD/target/stage/demo/bin:/demo" --volume "$cluster/direct:/out" --entrypoint sh \
  "$server_image" -ec 'for n in $(seq -w 0 23); do /demo/raytrace /out/$n.png --frame $n --frames 24 --width 640; done' >/dev/null
podman run --rm --network none --volume "$PWD/target/stage/demo/bin:/demo" --volume "$cluster/direct:/out" \
  --entrypoint /demo/raytrace "$server_image" /out/long "${long_options[@]}" >/dev/null
kubectl exec shell -- cat /tmp/long.png >"$cluster/frames/long"
diff --recursive --exclude '*.part' "$cluster/direct" "$cluster/frames"
[ "$(sha256sum "$cluster"/frames/*.png | cut -c-64 | sort -u | wc -l)" = 24 ] || fail "the frames are not 24 different ones"
echo "All 24 frames and the long one are the same, byte for byte."
