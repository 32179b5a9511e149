#!/usr/bin/env bash
# Usage: scripts/demo.sh BINARY
# Shows the guard at work on a throwaway API server. Your own kubeconfig and cluster are not touched.
set -euo pipefail
guard=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
cd "$(dirname "$0")/.."

dir=$(mktemp -d)
started=()
clean_up() {
  local pid
  for pid in "${started[@]}"; do
    kill -KILL "$pid" || true
    wait "$pid" || true
  done 2> /dev/null
  rm -rf "$dir"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

export PATH=$PWD/.tools/bin:$PATH KUBECONFIG=$dir/admin.kubeconfig KUBECACHEDIR=$dir/cache KUBERC=off
unset "${!NRG_@}" HTTPS_PROXY https_proxy

fail() { echo "error: $*" >&2; tail -n 5 "$dir"/*.log >&2; exit 1; }
start() { "${@:2}" > "$dir/$1.log" 2>&1 & started+=($!); }
await() {
  local deadline=$((SECONDS + 60))
  until "${@:2}" > /dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "$1 did not come up"
    sleep 0.2
  done
}
as() {
  echo "$1\$ kubectl ${*:2}"
  kubectl --kubeconfig "$dir/$1.kubeconfig" "${@:2}" 2>&1 | tee "$dir/said" | fold -s -w 110 | sed 's/^/    /'
}
ports_are_free() {
  local each
  for each in $(seq "$1" $(($1 + 4))); do
    if (: < "/dev/tcp/127.0.0.1/$each") 2> /dev/null; then return 1; fi
  done
}
registration_is_loaded() {
  kubectl create --dry-run=server -f examples/manifests/provider.yaml 2>&1 | grep 'no recorded owner'
}
fence_is_up() {
  ! kubectl create --dry-run=server -f examples/manifests/lease.yaml
}

for _ in $(seq 20); do
  port=$((10000 + RANDOM % 9000))
  if ports_are_free $port; then break; fi
done

echo "Starting etcd, kube-apiserver and the guard on 127.0.0.1 ..."
scripts/control-plane.sh "$dir" prepare "$port"
start etcd scripts/control-plane.sh "$dir" etcd
start apiserver scripts/control-plane.sh "$dir" apiserver
await kube-apiserver kubectl get --raw /readyz
start guard "$guard" serve --listen 127.0.0.1:$((port + 3)) --ops-listen 127.0.0.1:$((port + 4)) \
  --tls-cert "$dir/tls.crt" --tls-key "$dir/tls.key"
await "the guard" curl -fs --noproxy '*' http://127.0.0.1:$((port + 4))/readyz
"$guard" webhook-config --url https://127.0.0.1:$((port + 3)) --ca-file "$dir/ca.crt" | kubectl apply -f -
await "the registration" registration_is_loaded

printf '\n1. The provider installs node-readiness-controller, with its name on the CRD.\n'
as provider apply -f examples/manifests/crd.yaml -f examples/manifests/provider.yaml || fail "the provider was refused"

printf '\n2. A tenant, who is a cluster admin too, installs a second copy.\n'
if as tenant apply -f examples/manifests/tenant.yaml || ! grep -q OwnerConflict "$dir/said"; then
  fail "the guard did not refuse the second copy"
fi

printf '\n3. Anything else passes, without reaching the guard at all.\n'
as tenant create deployment storefront --image nginx || fail "an unrelated Deployment was refused"
if grep -q storefront "$dir/guard.log"; then fail "an unrelated Deployment reached the guard"; fi

printf '\n4. The provider says who acts for it, and whom its controller runs as.\n'
claim=(claim acme-cloud --writer user:provider --runs-as user:acme-nrc)
echo "provider\$ node-readiness-guard ${claim[*]}"
"$guard" --kubeconfig "$dir/provider.kubeconfig" "${claim[@]}" | sed 's/^/    /'
await "the fence" fence_is_up

printf '\n5. A static Pod, which admission never saw, tries to lead. Only the provider'"'"'s controller may.\n'
if as static-pod create -f examples/manifests/lease.yaml || ! grep -q LeaderElsewhere "$dir/said"; then
  fail "the guard did not stop the static Pod"
fi
as acme-nrc create -f examples/manifests/lease.yaml || fail "the provider's controller was refused"

printf '\nDone. Cleaning up.\n'
