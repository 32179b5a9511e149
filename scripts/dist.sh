#!/usr/bin/env bash
# Usage: scripts/dist.sh STATIC_BINARY IMAGE_REPOSITORY FOLDER
# Packs a release around the binary, whose version it takes.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
name=node-readiness-guard binary=$(realpath "$1") repository=${2,,}
mkdir -p "$3"
out=$(realpath "$3")
version=$("$binary" --version | cut -d' ' -f2)
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
export PATH=$root/.tools/bin:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

install -D "$binary" rootfs/$name
install -m 644 "$root/LICENSE" rootfs
"$root/scripts/licenses.sh" rootfs/licenses
tar -C rootfs --owner 0 --group 0 -czf "$out/$name-$version-linux-$arch.tar.gz" $name LICENSE licenses
"$root/scripts/sbom.sh" "$version" < rootfs/licenses/INDEX > "$out/$name-$version.spdx.json"

# The image is the one that deploy/Dockerfile describes.
install -D -m 644 /etc/ssl/certs/ca-certificates.crt rootfs/etc/ssl/certs/ca-certificates.crt
install -D -m 644 /usr/share/doc/ca-certificates/copyright rootfs/licenses/ca-certificates/copyright
tar -C rootfs --owner 0 --group 0 -cf layer.tar $name LICENSE licenses etc
image=(--image "oci:$repository:$version")
umoci init --layout oci
umoci new "${image[@]}"
umoci raw add-layer "${image[@]}" layer.tar
umoci config "${image[@]}" --os linux --architecture "$arch" --config.user 65532:65532 \
  --config.exposedports 10250 --config.exposedports 8080 --config.entrypoint /$name --config.cmd serve
umoci gc --layout oci
tar -C oci --owner 0 --group 0 -cf "$out/$name-$version-linux-$arch.oci.tar" oci-layout index.json blobs

cp -r "$root/deploy/chart" chart
sed -i "s|repository: localhost/$name|repository: $repository|" chart/values.yaml
helm4 package chart --version "$version" --app-version "$version" --destination "$out" > /dev/null
{
  cat "$root/deploy/kustomize/namespace.yaml"
  "$root/scripts/render-manifests.sh" --set "image.repository=$repository" | tail -n +2
} > "$out/$name-$version.yaml"

cd "$out"
sha256sum $name-* | tee SHA256SUMS
