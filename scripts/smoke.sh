#!/usr/bin/env bash
# Usage: scripts/smoke.sh CONTEXT [MANIFEST]
# Checks that the guard in that kubeconfig context answers, and unless it is in audit mode, that it
# objects to a second installation: MANIFEST, whose namespace must exist, or our example. Everything is
# a dry run, except that a cluster with no CRD and no declared owner gets a stand-in CRD meanwhile.
set -euo pipefail
[ $# -ge 1 ] || { sed -n '2,5s/^# //p' "$0" >&2; exit 2; }
examples=$(cd "$(dirname "$0")/.." && pwd)/examples/manifests
context=$1 manifest=${2:-$examples/tenant.yaml}
crd=crd/nodereadinessrules.readiness.node.x-k8s.io

kube() { kubectl --context "$context" --request-timeout 30s "$@"; }
fail() { echo "FAILED: $*" >&2; exit 1; }

# A new Service may refuse its first requests, so this tries for a while.
expect() {
  local words=$1
  shift
  for _ in $(seq 20); do
    said=$(kube "$@" 2>&1) || true
    if grep -E "$words" <<< "$said"; then return; fi
    sleep 1
  done
  fail "expected $words, got: $said"
}

remove_stand_in() {
  local version
  version=$(kube get $crd -o 'jsonpath={.metadata.resourceVersion}')
  kube patch $crd --type merge -p "{\"metadata\": {\"labels\": null,
    \"annotations\": {\"node-readiness-guard/confirm\": \"$version\"}}}" > /dev/null
  kube delete $crd > /dev/null
}

probe=$(mktemp)
trap 'rm -f "$probe"' EXIT
# The guard refuses this probe in every mode.
sed -E 's|^( *node-readiness-guard/)contact:.*|\1writers: status-probe\n\1report: "true"|' "$examples/crd.yaml" > "$probe"
expect '(InvalidRecord|NotAWriter):' create --dry-run=server -f "$probe" > /dev/null
summary=$(kube get validatingwebhookconfigurations -o 'jsonpath={range .items[*]}{.metadata.annotations.node-readiness-guard/summary}{"\n"}{end}' |
  grep -m1 "${crd#crd/}") || fail "no registration guards ${crd#crd/}"
mode=$(sed -E 's/.*"mode":"([a-z]+)".*/\1/' <<< "$summary")
echo "ok: the guard answers, in $mode mode"

if [ "$mode" != audit ]; then
  if [[ $summary == *'"declared":[]'* && -z $(kube get $crd --ignore-not-found -o name) ]]; then
    kube create -f "$examples/crd.yaml" > /dev/null
    trap 'rm -f "$probe"; remove_stand_in' EXIT
    kube wait --for condition=Established $crd > /dev/null
  fi
  expect '(OwnerConflict|NotAWriter|SecondInstallation):|does not match the declared owner' \
    apply --dry-run=server -f "$manifest" > /dev/null
  echo "ok: the guard objects to a second installation, in these words:"
  sed -E 's/^(Error from server.*denied the request|Warning): //; s/^/    /' <<< "$said"
fi

kube create deployment guard-smoke-test -n default --image nginx --dry-run=server > /dev/null ||
  fail "an unrelated Deployment was refused"
echo "ok: an unrelated Deployment passes"
