#!/usr/bin/env bash
# Builds the console into dist/console/, unless that is newer than all it is made from.
set -euo pipefail
cd "$(dirname "$0")/.."

built=dist/console/index.html
if [ ! -e $built ] || [ -n "$(find console client proto package-lock.json rolldown.licences.ts -newer $built ! -name '*.test.ts')" ]; then
  vite build console --logLevel warn
fi
