#!/usr/bin/env bash
# The parts of a throwaway control plane on loopback, for the demo, the tests and the benchmark.
#   control-plane.sh DIR prepare PORT   writes certificates and USER.kubeconfig; takes PORT to PORT+2
#   control-plane.sh DIR etcd           becomes etcd
#   control-plane.sh DIR apiserver      becomes kube-apiserver, with any further flags
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$1"

prepare() {
  local user groups token
  echo "$1" > port
  "$root/certs/generate.sh" . > /dev/null
  openssl ecparam -genkey -noout -name prime256v1 -out service-accounts.key
  # Like many real tenants, ours is a cluster admin. The viewer and node-readiness-guard start with no rights.
  while read -r user groups; do
    token=$(openssl rand -hex 16)
    echo "$token,$user,$user,\"$groups\"" >> tokens.csv
    cat > "$user.kubeconfig" <<CONFIG
{"apiVersion": "v1", "kind": "Config", "current-context": "local",
 "clusters": [{"name": "local", "cluster": {"server": "https://127.0.0.1:$1", "certificate-authority": "$PWD/ca.crt"}}],
 "users": [{"name": "$user", "user": {"token": "$token"}}],
 "contexts": [{"name": "local", "context": {"cluster": "local", "user": "$user"}}]}
CONFIG
  done <<USERS
admin system:masters
provider system:masters,operators
tenant system:masters
guard system:masters
acme-nrc system:masters
static-pod system:masters
viewer viewers
node-readiness-guard guards
system:kube-controller-manager system:masters
system:kube-scheduler system:masters
USERS
}

umask 077
case $2 in
  prepare) prepare "$3" ;;
  etcd)
    port=$(< port)
    exec "$root/.tools/bin/etcd" --data-dir etcd --unsafe-no-fsync \
      --listen-client-urls "http://127.0.0.1:$((port + 1))" --advertise-client-urls "http://127.0.0.1:$((port + 1))" \
      --listen-peer-urls "http://127.0.0.1:$((port + 2))" ;;
  apiserver)
    port=$(< port)
    exec "$root/.tools/bin/kube-apiserver" --etcd-servers "http://127.0.0.1:$((port + 1))" \
      --bind-address 127.0.0.1 --secure-port "$port" --tls-cert-file tls.crt --tls-private-key-file tls.key \
      --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
      --enable-aggregator-routing --authorization-mode RBAC --token-auth-file tokens.csv --disable-admission-plugins ServiceAccount \
      --service-account-issuer https://localhost --service-account-key-file service-accounts.key \
      --service-account-signing-key-file service-accounts.key "${@:3}" ;;
  *) echo "error: unknown step '$2'" >&2; exit 2 ;;
esac
