#!/usr/bin/env bash
# Runs the guard in a kind cluster of its own, with a kubeconfig of its own. Needs kind and Docker.
set -euo pipefail
cd "$(dirname "$0")/.."
name=node-readiness-guard
# A new tag each time, so that a second run rolls the new build out.
tag=dev-$(date +%s)
files=$PWD/.tools/kind
export PATH=$PWD/.tools/bin:$PATH KUBECONFIG=$PWD/.tools/kind.kubeconfig

for tool in kind docker; do
  command -v $tool > /dev/null || { echo "error: $tool is not installed; \`make demo\` needs neither" >&2; exit 2; }
done
nodes=$(docker ps --all --filter "label=io.x-k8s.kind.cluster=$name" --format '{{.Names}} {{.State}}')
stopped=$(awk '$2 != "running" { print $1 }' <<< "$nodes" | xargs)
if [ -n "$stopped" ]; then
  echo "error: the cluster's node is not running. Start it with \`docker start $stopped\`," \
    "or remove the cluster with \`kind delete cluster --name $name\`. Then run this again." >&2
  exit 2
elif [ -n "$nodes" ]; then
  kind export kubeconfig --name $name
else
  kind create cluster --name $name --wait 2m
fi
make image IMAGE="localhost/$name:$tag"
kind load docker-image --name $name "localhost/$name:$tag"

# This chart names the image that was just loaded, so the manual's Helm command works as it is written.
rm -rf "$files"
mkdir -p "$files/bin"
cp -r deploy/chart "$files/chart"
sed -i "s|^  tag: .*|  tag: $tag|" "$files/chart/values.yaml"
ln -s "$PWD/.tools/bin/helm4" "$files/bin/helm"
ln -s "$PWD/.tools/bin/kubectl" "$files/bin/kubectl"
container=$(docker create "localhost/$name:$tag")
docker cp "$container:/$name" "$files/bin/$name"
docker rm "$container" > /dev/null

# A second run keeps the owner that you have declared since.
helm4 upgrade --install $name "$files/chart" --kube-context kind-$name --namespace $name --create-namespace \
  --reset-then-reuse-values --set image.tag="$tag" --wait
scripts/smoke.sh kind-$name

printf 'To go on:     export KUBECONFIG=%q CHART=%q PATH=%q:"%s"\n' "$KUBECONFIG" "$files/chart" "$files/bin" "\$PATH"
echo "To remove it: kind delete cluster --name $name"
