#!/usr/bin/env bash
# Makes a new mesh's secrets in a new folder: the fleet's key, certificates for NATS and for pcx's listeners, and each
# identity's password.
# Usage: make-secrets.sh FOLDER NATS_NAME... [-- PCX_NAME...]
set -euo pipefail
if [ $# -lt 2 ] || [ "$2" = -- ]; then
  echo "usage: $0 FOLDER NATS_NAME... [-- PCX_NAME...]   (each name by which NATS is reached, then each by which pcx is)" >&2
  exit 2
fi
scripts=$(cd "$(dirname "$0")" && pwd)
mkdir -m 700 "$1"
cd "$1"
shift
names=
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  names+=,DNS:$1
  shift
done

echo "pcx-key-$(openssl rand -hex 32)" >key

issue() {
  openssl req -x509 -config /dev/null -days 3650 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -subj "/CN=pcx-$1" -keyout "$1.key" -out "$1.pem" "${@:2}" 2>log || { cat log >&2 && false; }
  rm log
}
issue nats-ca -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
issue nats -CA nats-ca.pem -CAkey nats-ca.key -addext basicConstraints=CA:FALSE -addext "subjectAltName=${names#,}"
bash "$scripts/make-certificate.sh" . "${@:2}"

for user in host gateway node-1 node-2; do
  # NATS would read a password that starts with a digit as a number.
  password=p$(openssl rand -hex 24)
  printf 'NATS_USER=%s\nNATS_PASSWORD=%s\n' $user "$password" >$user.env
  echo "PCX_$(echo $user | tr a-z- A-Z_)_PASSWORD=$password" >>nats.env
done

# A container reads a mounted file as a user of its own. The folder keeps out this machine's users.
chmod 644 key nats-ca.pem nats.pem nats.key
chmod 600 ./*.env nats-ca.key
echo "Wrote $PWD. Keep a copy of its key apart from your backups."
