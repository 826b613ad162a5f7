#!/usr/bin/env bash
# Gets the programs that the tests drive, where they are missing.
set -euo pipefail
cd "$(dirname "$0")/.."

missing=()
need() { PATH="$PATH:/usr/sbin:/sbin" command -v "$1" >/dev/null || missing+=("$2"); }
need curl curl
need git git
need openssl openssl
if [ "$(uname)" = Linux ]; then
  need ip iproute2
  need unshare util-linux
fi

if [ ${#missing[@]} -gt 0 ]; then
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "The tests need these packages. Install them, then run npm test again: ${missing[*]}" >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
fi
