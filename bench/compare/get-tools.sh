#!/usr/bin/env bash
# Gets a program for the comparison into .tools/: `portkey`, or `node` (the current LTS), which CI uses too.
set -euo pipefail
cd "$(dirname "$0")/../.."

NODE_LTS=24
PORTKEY_VERSION=1.15.2

case "${1:-}" in
  node)
    [ -x .tools/node-lts/bin/node ] ||
      micromamba create --yes --quiet --prefix "$PWD/.tools/node-lts" --override-channels --channel conda-forge \
        "nodejs=$NODE_LTS" >&2
    ;;
  portkey)
    npm install --silent --ignore-scripts --prefix .tools/portkey "@portkey-ai/gateway@$PORTKEY_VERSION"
    ;;
  *)
    echo "Usage: $0 node|portkey" >&2
    exit 2
    ;;
esac
