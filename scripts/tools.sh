#!/usr/bin/env bash
# Usage: scripts/tools.sh TOOL...
# Links each tool into .tools/bin at its pinned version, fetching it first if need be. Sources, in
# order: $KUBEBUILDER_ASSETS, conda-forge or Debian, and for what the tests run the makers' release downloads.
set -euo pipefail

KUBERNETES=${KUBERNETES:-1.34.3}
HELM3=3.19.0 HELM4=4.2.0 OPA=1.17.0 PROMETHEUS=2.42.0
declare -A CONDA_ONLY=([actionlint]=1.7.12 [cargo-deny]=0.19.0 [cosign]=3.0.4 [crane]=0.21.6)
# conda-forge has no later etcd.
ETCD_CONDA=3.4.16 ETCD_RELEASE=3.5.21

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
os=$(uname -s | tr '[:upper:]' '[:lower:]')
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
conda=$(command -v micromamba || command -v mamba || command -v conda || true)

fail() { echo "error: $*" >&2; exit 1; }

# from_conda PREFIX PROGRAM PACKAGE...
from_conda() {
  local prefix=$tools/conda/$1 program=$2
  shift 2
  if [ ! -x "$prefix/bin/$program" ]; then
    [ -n "$conda" ] || return 1
    echo "fetching $* from conda-forge" >&2
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$@" >&2 || return 1
  fi
  found=$prefix/bin/$program
}

# from_release NAME URL CHECKSUM_URL [MEMBER_OF_THE_TARBALL]
from_release() {
  local url=$2 checksums=$3 member=${4:-} download expected actual
  found=$tools/releases/$1
  [ ! -x "$found" ] || return 0
  echo "fetching $url" >&2
  mkdir -p "$tools/releases"
  download=$found.download
  curl -fsSL --retry 2 -o "$download" "$url" || fail "cannot download $url; installing micromamba may help"
  curl -fsSL --retry 2 -o "$download.sum" "$checksums" || fail "cannot download $checksums"
  expected=$(awk -v file="${url##*/}" 'NF == 1 || $2 == file || $2 == "*" file { print $1 }' "$download.sum")
  actual=$(openssl dgst -sha256 -r "$download" | cut -d' ' -f1)
  [ "$actual" = "$expected" ] || fail "$url has checksum $actual, but '$expected' is published"
  if [ -n "$member" ]; then tar -xzOf "$download" "$member" > "$found"; else cp "$download" "$found"; fi
  chmod +x "$found"
  rm "$download" "$download.sum"
}

# from_debian PACKAGE PROGRAM
# The package is unpacked and not installed, which would need root and might start a server.
from_debian() {
  found=$tools/debian/usr/bin/$2
  [ ! -x "$found" ] || return 0
  command -v apt-get > /dev/null || return 1
  mkdir -p "$tools/debian"
  (cd "$tools/debian" && apt-get download -qq "$1" && dpkg -x "$1"_*.deb . && rm "$1"_*.deb) >&2
  [ -x "$found" ]
}

locate() {
  local base version
  if [ -n "${KUBEBUILDER_ASSETS:-}" ] && [ -x "$KUBEBUILDER_ASSETS/$1" ]; then
    found=$(cd "$KUBEBUILDER_ASSETS" && pwd)/$1
    return
  fi
  case $1 in
    kubectl | kube-apiserver | kube-controller-manager | kube-scheduler)
      base=https://dl.k8s.io/release/v$KUBERNETES/bin/$os/$arch/$1
      from_conda "kubernetes-$KUBERNETES" "$1" "kubernetes-server=$KUBERNETES" "kubernetes-client=$KUBERNETES" ||
        from_release "$1-$KUBERNETES" "$base" "$base.sha256" ;;
    etcd | etcdctl | etcdutl)
      base=https://github.com/etcd-io/etcd/releases/download/v$ETCD_RELEASE version=etcd-v$ETCD_RELEASE-$os-$arch
      # etcd 3.4 has no etcdutl, but its etcdctl takes the same commands.
      from_conda "etcd-$ETCD_CONDA" "${1/utl/ctl}" "etcd=$ETCD_CONDA" ||
        from_release "$1-$ETCD_RELEASE" "$base/$version.tar.gz" "$base/SHA256SUMS" "$version/$1" ;;
    helm3 | helm4)
      if [ "$1" = helm3 ]; then version=$HELM3; else version=$HELM4; fi
      base=https://get.helm.sh/helm-v$version-$os-$arch.tar.gz
      from_conda "helm-$version" helm "kubernetes-helm=$version" ||
        from_release "helm-$version" "$base" "$base.sha256sum" "$os-$arch/helm" ;;
    opa)
      base=https://github.com/open-policy-agent/opa/releases/download/v$OPA/opa_${os}_${arch}_static
      from_conda "opa-$OPA" opa "opa=$OPA" || from_release "opa-$OPA" "$base" "$base.sha256" ;;
    promtool | prometheus)
      base=https://github.com/prometheus/prometheus/releases/download/v$PROMETHEUS version=prometheus-$PROMETHEUS.$os-$arch
      from_debian prometheus "$1" || from_release "$1-$PROMETHEUS" "$base/$version.tar.gz" "$base/sha256sums.txt" "$version/$1" ;;
    actionlint | cargo-deny | cosign | crane)
      version=${CONDA_ONLY[$1]}
      from_conda "$1-$version" "$1" "$1=$version" || fail "$1 comes from conda-forge; install micromamba" ;;
    umoci) from_debian umoci umoci || fail "umoci comes from Debian's package; run apt-get update" ;;
    *) fail "no such tool: $1" ;;
  esac
}

mkdir -p "$tools/bin"
for tool in "$@"; do
  locate "$tool"
  ln -sf "$found" "$tools/bin/$tool"
done
