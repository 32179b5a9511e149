#!/usr/bin/env bash
# Usage: scripts/licenses.sh FOLDER
# Collects the licences of all that is linked into the static binary, one folder for each. FOLDER/INDEX lists them
# as NAME, VERSION and SPDX expression, separated by tabs. The system's own are read from where Debian keeps them.
set -euo pipefail
shopt -s nullglob nocaseglob
mkdir -p "$1"
out=$(realpath "$1")
cd "$(dirname "$0")/.."

# collect NAME VERSION LICENSE SOURCE_FOLDER FILE...
collect() {
  local folder=$out/$1-$2 source=$4 file
  printf '%s\t%s\t%s\n' "$1" "$2" "$3" >> "$out/INDEX"
  shift 4
  for file in "$@"; do
    [ ! -f "$file" ] || install -D -m 644 "$file" "$folder/${file#"$source"/}"
  done
}

: > "$out/INDEX"
# Tests, build scripts and macros are left out, since none of their code is in the binary.
cargo tree --locked --target "$(uname -m)-unknown-linux-gnu" --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
  sed '1d; s/ (\*)$//; s| */ *| OR |g' | sort -u |
  while read -r name version license; do
    sources=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}")
    files=("${sources[0]}"/{,*/}{licen[cs]e*,unlicens[e],copying*,copyright*,notice*})
    if [ ${#files[@]} -gt 0 ]; then
      collect "$name" "${version#v}" "$license" "${sources[0]}" "${files[@]}"
    elif [ "$license" = Apache-2.0 ]; then
      # The crate ships no copy. That licence has no blanks to fill in, so ours is the same text.
      collect "$name" "${version#v}" "$license" . ./LICENSE
    else
      echo "error: $name $version has no licence file" >&2
      exit 1
    fi
  done

# Files in /usr/share/doc point to the full texts in /usr/share/common-licenses.
collect glibc "$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)" LGPL-2.1-or-later /usr/share \
  /usr/share/{doc/libc6/copyright,common-licenses/LGPL-2.1}
if compiler=$(command -v gcc); then
  collect libgcc "$("$compiler" -dumpfullversion)" "GPL-3.0-or-later WITH GCC-exception-3.1" /usr/share \
    /usr/share/{doc/libgcc-s1/copyright,common-licenses/GPL-3}
fi
if compiler=$(command -v rustc); then
  docs=$("$compiler" --print sysroot)/share/doc/rust
  collect rust-std "$("$compiler" --version | cut -d' ' -f2)" "MIT OR Apache-2.0" "$docs" \
    "$docs"/{COPYRIGHT-library.html,licenses/{MIT,Apache-2.0,Unicode-3.0}.txt}
fi
