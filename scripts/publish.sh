#!/usr/bin/env bash
# Usage: scripts/publish.sh VERSION IMAGE_REPOSITORY FOLDER
# Pushes the folder's images as one multi-platform image and its chart beside it, signs those and the
# checksums without a key, and attaches every file to a GitHub release. Log in to the registry first.
set -euo pipefail
name=node-readiness-guard version=$1 repository=${2,,}
PATH=$(cd "$(dirname "$0")/.." && pwd)/.tools/bin:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$3"

platforms=()
for archive in *.oci.tar; do
  mkdir "$work/$archive"
  tar -C "$work/$archive" -xf "$archive"
  platforms+=(--manifest "$(crane push "$work/$archive" "$repository:$version-$(basename "${archive##*-}" .oci.tar)")")
done
image=$(crane index append "${platforms[@]}" --tag "$repository:$version")
helm4 push "$name-$version.tgz" "oci://$repository/chart"
chart=$(crane digest --full-ref "$repository/chart/$name:$version")

# Each architecture's build knew only its own files.
sha256sum $name-* > SHA256SUMS
cosign sign --yes "$image" "$chart"
cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
gh release create "v$version" --verify-tag --generate-notes ./*
