#!/usr/bin/env bash
# Lints the chart with each driver, gives its configuration to the server, and tries wrong values.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PWD/target/tools/helm/bin:$PATH
chart=deploy/helm/telecl
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

gives() {
  local output
  output=$(helm template farm $chart --set "$1" 2>&1) || true
  grep -q -- "$2" <<<"$output" || { echo "$1 did not give \`$2\`: $output" >&2 && exit 1; }
}

for driver in cpu nvidia amd intel; do
  helm lint --quiet --strict $chart --set driver=$driver,nodeSocket.enabled=true
done
gives driver=cpu "telecl-server:$(target/release/telecld --version | cut -d' ' -f2)-cpu"
gives driver=nvidia,deviceCount=8 '"limits":{"nvidia.com/gpu":8}'
gives driver=amd,resources.limits.memory=1Gi '"limits":{"amd.com/gpu":1,"memory":"1Gi"}'
gives driver=intel '"gpu.intel.com/i915":1'
gives driver=cpu 'TELECLD_MOVE_ON_DRAIN, value: "true"'
if helm template farm $chart --set settings.move_on_drain=false | grep TELECLD_MOVE_ON_DRAIN; then exit 1; fi
gives driver=nvida 'driver.*cpu.*nvidia.*amd.*intel'
gives drainSecs=5 'no value .drainSecs.. There are: .*drainSeconds'
gives image.tags=1 'no value .image.tags.. There are: repository, tag, pullPolicy'
gives settings.max_session=1 'no value .settings.max_session.. There are: max_sessions'
gives drainSeconds=soon 'drainSeconds.*integer'

echo 'settings: {max_device_sessions: 2, move_on_drain: true, cache_size: 1GiB, quota: {memory: 8GiB}, identities: {ann: {sessions: 1}}}' |
  helm template farm $chart --values - --show-only templates/config.yaml | sed '1,/telecld.toml/d' >"$scratch/telecld.toml"
grep -q max_device_sessions "$scratch/telecld.toml"
target/release/telecld invites --config "$scratch/telecld.toml" --state-dir "$scratch"
