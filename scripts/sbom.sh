#!/usr/bin/env bash
# Usage: scripts/sbom.sh VERSION < INDEX
# Prints an SPDX 2.3 document of the guard and all that is linked into it, from the INDEX of scripts/licenses.sh.
set -euo pipefail
name=node-readiness-guard version=$1
index=$(cat)

# package ID NAME VERSION LICENSE
package() {
  local type=cargo
  case $2 in glibc | libgcc | rust-std) type=generic ;; esac
  cat << EOF
    {"SPDXID": "SPDXRef-$1", "name": "$2", "versionInfo": "$3", "licenseDeclared": "$4",
     "downloadLocation": "NOASSERTION", "filesAnalyzed": false,
     "externalRefs": [{"referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl",
       "referenceLocator": "pkg:$type/$2@${3//+/%2B}"}]}
EOF
}
relationship() {
  echo "    {\"spdxElementId\": \"SPDXRef-$1\", \"relationshipType\": \"$2\", \"relatedSpdxElement\": \"SPDXRef-$3\"}"
}

packages=$(package guard $name "$version" Apache-2.0)
relationships=$(relationship DOCUMENT DESCRIBES guard)
count=0
while IFS=$'\t' read -r part part_version license; do
  count=$((count + 1))
  packages+=$',\n'$(package "part-$count" "$part" "$part_version" "$license")
  relationships+=$',\n'$(relationship guard STATIC_LINK "part-$count")
done <<< "$index"

cat << EOF
{
  "spdxVersion": "SPDX-2.3",
  "dataLicense": "CC0-1.0",
  "SPDXID": "SPDXRef-DOCUMENT",
  "name": "$name-$version",
  "documentNamespace": "https://spdx.org/spdxdocs/$name-$version-$(sha256sum <<< "$index" | cut -c1-32)",
  "creationInfo": {"created": "$(date -u +%FT%TZ)", "creators": ["Tool: $name-$version"]},
  "packages": [
$packages
  ],
  "relationships": [
$relationships
  ]
}
EOF
