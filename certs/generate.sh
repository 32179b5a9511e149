#!/usr/bin/env bash
# Usage: certs/generate.sh [DIR [HOST...]]
# Writes a development CA (ca.crt) and a serving pair (tls.crt, tls.key), valid for 30 days.
set -euo pipefail
umask 077

out=${1:-$(dirname "$0")/dev}
shift || true
[ $# -gt 0 ] || set -- localhost 127.0.0.1

names=
for host in "$@"; do
  if [[ $host =~ ^[0-9]+(\.[0-9]+){3}$ || $host =~ ^[0-9a-fA-F]*:[0-9a-fA-F:.]+$ ]]; then
    names+=",IP:$host"
  elif [[ $host =~ ^[A-Za-z0-9*][A-Za-z0-9.-]*$ ]]; then
    names+=",DNS:$host"
  else
    echo "error: '$host' is neither a host name nor an IP address" >&2
    exit 2
  fi
done
for file in ca.crt tls.crt tls.key; do
  [ ! -e "$out/$file" ] || { echo "error: $out/$file exists; remove it or choose another folder" >&2; exit 2; }
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat > "$work/openssl.cnf" <<CONFIG
[req]
distinguished_name = subject
[subject]
[ca]
basicConstraints = critical,CA:TRUE
keyUsage = critical,keyCertSign
subjectKeyIdentifier = hash
[serving]
basicConstraints = critical,CA:FALSE
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
subjectAltName = ${names#,}
CONFIG

quietly() { "$@" 2> "$work/log" || { cat "$work/log" >&2; exit 1; }; }
mkdir -p "$out"
for key in "$work/ca.key" "$out/tls.key"; do
  quietly openssl ecparam -genkey -noout -name prime256v1 -out "$key"
done
quietly openssl req -config "$work/openssl.cnf" -x509 -extensions ca -days 30 -key "$work/ca.key" \
  -subj "/CN=node-readiness-guard development CA" -out "$out/ca.crt"
quietly openssl req -config "$work/openssl.cnf" -new -key "$out/tls.key" \
  -subj /CN=node-readiness-guard -out "$work/tls.csr"
quietly openssl x509 -req -sha256 -days 30 -in "$work/tls.csr" -CA "$out/ca.crt" -CAkey "$work/ca.key" \
  -set_serial 1 -extfile "$work/openssl.cnf" -extensions serving -out "$out/tls.crt"
echo "wrote ca.crt, tls.crt and tls.key to $out"
