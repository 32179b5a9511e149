#!/usr/bin/env bash
# Usage: scripts/smoke.sh CONTEXT [MANIFEST]
# Checks that the guard in that kubeconfig context refuses a second installation: MANIFEST, whose
# namespace must exist, or our example. Everything is a dry run, except that a cluster without the CRD
# gets a stand-in for as long as the script runs.
set -euo pipefail
[ $# -ge 1 ] || { sed -n '2,5s/^# //p' "$0" >&2; exit 2; }
examples=$(cd "$(dirname "$0")/.." && pwd)/examples/manifests
context=$1 manifest=${2:-$examples/tenant.yaml}
crd=crd/nodereadinessrules.readiness.node.x-k8s.io

kube() { kubectl --context "$context" --request-timeout 30s "$@"; }
fail() { echo "FAILED: $*" >&2; exit 1; }

# A new Service may refuse its first requests, so this tries for a while.
expect_denial() {
  local reasons=$1 said
  shift
  for _ in $(seq 20); do
    said=$(kube "$@" 2>&1) || true
    if grep -E "denied the request: ($reasons):" <<< "$said"; then return; fi
    sleep 1
  done
  fail "expected $reasons, got: $said"
}

remove_stand_in() {
  local version
  version=$(kube get $crd -o 'jsonpath={.metadata.resourceVersion}')
  kube patch $crd --type merge -p "{\"metadata\": {\"labels\": null,
    \"annotations\": {\"node-readiness-guard/confirm\": \"$version\"}}}" > /dev/null
  kube delete $crd > /dev/null
}

installed=$(kube get $crd --ignore-not-found -o name)
malformed=$(mktemp)
trap 'rm -f "$malformed"' EXIT
sed 's|/contact:|/writers:|' "$examples/crd.yaml" > "$malformed"
expect_denial 'InvalidRecord|NotAWriter' create --dry-run=server -f "$malformed" > /dev/null
echo "ok: the guard answers and enforces"

if [ -z "$installed" ]; then
  kube create -f "$examples/crd.yaml" > /dev/null
  trap 'rm -f "$malformed"; remove_stand_in' EXIT
  kube wait --for condition=Established $crd > /dev/null
fi
expect_denial 'OwnerConflict|NotAWriter|SecondInstallation' apply --dry-run=server -f "$manifest"
echo "ok: a second installation is refused"

kube create deployment guard-smoke-test -n default --image nginx --dry-run=server > /dev/null ||
  fail "an unrelated Deployment was refused"
echo "ok: an unrelated Deployment passes"
