#!/usr/bin/env bash
# Usage: scripts/demo-fleet.sh BINARY
# Shows one guard in a management cluster at work on two tenants, all throwaway API servers.
set -euo pipefail
# shellcheck source=scripts/demo-parts.sh
source "$(dirname "$0")/demo-parts.sh"

in_state() { curl -fs --noproxy '*' "$ops/tenants" | grep "\"default/$1\",\"state\":\"$2\""; }
fleet() {
  echo "provider\$ node-readiness-guard fleet $1"
  "$guard" fleet "$1" | sed 's/^/    /'
}

echo "Starting a management cluster, two tenants and the guard on 127.0.0.1 ..."
for name in blue green; do
  start_cluster $name
  kubectl --kubeconfig "$cluster/guard.kubeconfig" config view --flatten --raw > "$dir/$name.kubeconfig"
  kubectl --kubeconfig "$cluster/admin.kubeconfig" create -f tests/fixtures/chart/crds/rules.yaml > /dev/null
done
kubectl --kubeconfig "$dir/green/tenant.kubeconfig" create -f examples/manifests/tenant.yaml > /dev/null
start_cluster management
export KUBECONFIG=$cluster/admin.kubeconfig
ops=http://127.0.0.1:$((port + 4))
start guard "$guard" fleet serve --url https://127.0.0.1:$((port + 3)) --config examples/owner.yaml \
  --listen 127.0.0.1:$((port + 3)) --ops-listen "${ops#http://}"
guard_pid=$!
await "the guard" curl -fs --noproxy '*' "$ops/readyz"

printf '\n1. A labelled kubeconfig Secret enrols each tenant.\n'
for name in blue green; do
  (cd "$dir" && as provider create secret generic $name --from-file=kubeconfig=$name.kubeconfig)
  as provider label secret $name node-readiness-guard/tenant=true
done
await "blue" in_state blue guarded
await "green" in_state green held

printf '\n2. In blue, a tenant installs a second copy.\n'
cluster=$dir/blue
is_refused() { ! as tenant apply --dry-run=server -f examples/manifests/tenant.yaml; }
await "blue's registration" is_refused
if as tenant apply -f examples/manifests/tenant.yaml || ! grep -q OwnerConflict "$dir/said"; then
  fail "the guard did not refuse the second copy"
fi

printf '\n3. Green already ran its own, so it is held, and refuses nothing, until the provider names deny for it.\n'
fleet status || fail "a tenant has an error"

printf '\n4. The provider stops the guard, and removes it from every tenant.\n'
kill -INT $guard_pid
wait $guard_pid
unset 'started[-1]'
fleet unregister || fail "a tenant is still registered"

printf '\nDone. Cleaning up.\n'
