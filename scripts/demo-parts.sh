# shellcheck shell=bash
# What the demos share. Source it with the guard's binary as $1. Your own kubeconfig and cluster are not touched.
# shellcheck disable=SC2034
guard=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
cd "$(dirname "$0")/.." || exit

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

export PATH=$PWD/.tools/bin:$PATH KUBECACHEDIR=$dir/cache KUBERC=off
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
shown() { tee "$dir/said" | fold -s -w 110 | sed 's/^/    /'; }
# as USER ARGUMENT...  runs kubectl on $cluster
as() {
  echo "$1\$ kubectl ${*:2}"
  kubectl --kubeconfig "$cluster/$1.kubeconfig" "${@:2}" 2>&1 | shown
}
ports_are_free() {
  local each
  for each in $(seq "$1" $(($1 + 4))); do
    if (: < "/dev/tcp/127.0.0.1/$each") 2> /dev/null; then return 1; fi
  done
}
# start_cluster NAME  sets $cluster to its folder, and $port to the first of five, of which it takes three.
start_cluster() {
  for _ in $(seq 20); do
    port=$((10000 + RANDOM % 9000))
    if ports_are_free $port; then break; fi
  done
  cluster=$dir/$1
  mkdir "$cluster"
  scripts/control-plane.sh "$cluster" prepare "$port"
  start "$1-etcd" scripts/control-plane.sh "$cluster" etcd
  start "$1-apiserver" scripts/control-plane.sh "$cluster" apiserver
  await kube-apiserver kubectl --kubeconfig "$cluster/admin.kubeconfig" get namespace kube-system default
}
