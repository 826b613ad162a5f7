#!/usr/bin/env bash
# Builds the two packages that a module's author installs for an editor, into the folder given. Needs pip.
set -euo pipefail
out=$(mkdir -p "${1:-dist/packages}" && cd "${1:-dist/packages}" && pwd)
cd "$(dirname "$0")/.."

package=$(mktemp -d)
trap 'rm -r "$package"' EXIT
npx tsc -p bindings/npm --outDir "$package"
cp proto/module/module.proto "$package/proto/module/"
node --print 'const { version, ...own } = require("./package.json");
  const ranges = { ...own.dependencies, ...own.devDependencies };
  const needed = ["@grpc/grpc-js", "@types/node", "lossless-json", "protobufjs", "zod"];
  const dependencies = Object.fromEntries(needed.map((name) => [name, ranges[name]]));
  JSON.stringify({ ...require("./bindings/npm/package.json"), version, dependencies }, null, 2)' >"$package/package.json"
npm pack --silent --pack-destination "$out" "$package"

python3 -m pip wheel --quiet --no-deps --wheel-dir "$out" ./bindings/python
