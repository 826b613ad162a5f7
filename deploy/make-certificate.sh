#!/usr/bin/env bash
# Makes or renews the certificate of pcx's listeners, tls.pem and tls.key, for localhost and these names or addresses.
# Callers trust pcx-ca.pem, which is made once and kept. It is not NATS's authority, whose certificates can join the cluster.
# Usage: make-certificate.sh FOLDER [NAME...]
set -euo pipefail
if [ $# -lt 1 ] || [ ! -d "$1" ]; then
  echo "usage: $0 FOLDER [NAME...]   (the folder of make-secrets.sh, and each name by which callers reach pcx)" >&2
  exit 2
fi
cd "$1"
shift
umask 077

issue() {
  openssl req -x509 -config /dev/null -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -subj "/CN=$1" -keyout new.key -out new.pem -addext subjectKeyIdentifier=hash "${@:3}" 2>log || { cat log >&2 && false; }
  # Written in place, since a container does not see a file that replaces the one it has mounted.
  cat new.key >"$2.key"
  cat new.pem >"$2.pem"
  rm log new.key new.pem
}
names=DNS:localhost,IP:127.0.0.1,IP:::1
for name in "$@"; do
  if [[ $name == *:* || $name =~ ^[0-9.]+$ ]]; then names+=,IP:$name; else names+=,DNS:$name; fi
done

[ -e pcx-ca.pem ] ||
  issue pcx-ca pcx-ca -days 3650 -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
# Apple's systems refuse a server's certificate that lasts longer than 825 days.
issue pcx tls -days 825 -CA pcx-ca.pem -CAkey pcx-ca.key -addext basicConstraints=CA:FALSE \
  -addext authorityKeyIdentifier=keyid -addext extendedKeyUsage=serverAuth -addext "subjectAltName=$names"

# A container reads a mounted file as a user of its own. The folder keeps out this machine's users.
chmod 644 pcx-ca.pem tls.pem tls.key
echo "Wrote $PWD/tls.pem. Run $(basename "$0") again before $(openssl x509 -in tls.pem -noout -enddate | cut -d= -f2)."
