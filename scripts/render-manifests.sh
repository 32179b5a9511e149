#!/usr/bin/env bash
# Usage: scripts/render-manifests.sh [HELM FLAG...]
# Prints the chart as plain manifests. With no flags, that is deploy/kustomize/guard.yaml.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
echo "# Generated from deploy/chart by \`make manifests\`. Do not edit."
"$root/.tools/bin/helm4" template node-readiness-guard "$root/deploy/chart" --namespace node-readiness-guard "$@" |
  sed 's|managed-by: Helm$|managed-by: kustomize|; /^# Source:/d; /^$/d'
