#!/usr/bin/env bash
# Runs the guard in a kind cluster of its own, with a kubeconfig of its own. Needs kind and Docker.
set -euo pipefail
cd "$(dirname "$0")/.."
name=node-readiness-guard
# A new tag each time, so that a second run rolls the new build out.
tag=dev-$(date +%s)
export PATH=$PWD/.tools/bin:$PATH KUBECONFIG=$PWD/.tools/kind.kubeconfig

for tool in kind docker; do
  command -v $tool > /dev/null || { echo "error: $tool is not installed; \`make demo\` needs neither" >&2; exit 2; }
done
if kind get clusters | grep -x $name > /dev/null; then
  kind export kubeconfig --name $name
else
  kind create cluster --name $name --wait 2m
fi
make image IMAGE="localhost/$name:$tag"
kind load docker-image --name $name "localhost/$name:$tag"
helm4 upgrade --install $name deploy/chart --kube-context kind-$name --namespace $name --create-namespace \
  --set image.tag="$tag" --wait
scripts/smoke.sh kind-$name

echo "To look around: export KUBECONFIG=$KUBECONFIG"
echo "To remove it:   kind delete cluster --name $name"
