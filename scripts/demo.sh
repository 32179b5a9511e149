#!/usr/bin/env bash
# Usage: scripts/demo.sh BINARY
# Shows the guard at work on a throwaway API server.
set -euo pipefail
# shellcheck source=scripts/demo-parts.sh
source "$(dirname "$0")/demo-parts.sh"

registration_is_loaded() {
  kubectl create --dry-run=server -f examples/manifests/provider.yaml 2>&1 | grep 'no recorded owner'
}
fence_is_up() {
  ! kubectl create --dry-run=server -f examples/manifests/lease.yaml
}

echo "Starting etcd, kube-apiserver and the guard on 127.0.0.1 ..."
start_cluster demo
export KUBECONFIG=$cluster/admin.kubeconfig
start guard "$guard" serve --listen 127.0.0.1:$((port + 3)) --ops-listen 127.0.0.1:$((port + 4)) \
  --tls-cert "$cluster/tls.crt" --tls-key "$cluster/tls.key"
await "the guard" curl -fs --noproxy '*' http://127.0.0.1:$((port + 4))/readyz
"$guard" webhook-config --url https://127.0.0.1:$((port + 3)) --ca-file "$cluster/ca.crt" | kubectl apply -f -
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
"$guard" --kubeconfig "$cluster/provider.kubeconfig" "${claim[@]}" | sed 's/^/    /'
await "the fence" fence_is_up

printf '\n5. A static Pod, which admission never saw, tries to lead. Only the provider'"'"'s controller may.\n'
if as static-pod create -f examples/manifests/lease.yaml || ! grep -q LeaderElsewhere "$dir/said"; then
  fail "the guard did not stop the static Pod"
fi
as acme-nrc create -f examples/manifests/lease.yaml || fail "the provider's controller was refused"

printf '\nDone. Cleaning up.\n'
