#!/usr/bin/env bash
# Fetches the large programs that the *.third-party.test.ts files drive into .tools/, where they are missing or of another
# version. docs/clients.md names the same versions, and its test holds it to these.
# To add one, write a get_NAME function and list NAME in ALL. With names as arguments, only those are fetched.
set -euo pipefail
cd "$(dirname "$0")/.."

ALL=(github_api seaweedfs vault boto3 stock_clients go_client otelcol node_lts mcp_fetch mcp_everything coding_agents llama_cpp last_release)

# from_conda FOLDER PACKAGE...
from_conda() {
  if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "The tests of other people's programs need micromamba, to fetch ${*:2} from conda-forge." >&2
    exit 1
  fi
  rm -rf ".tools/$1"
  "$conda" create --yes --quiet --prefix "$PWD/.tools/$1" --override-channels --channel conda-forge "${@:2}"
}

# from_pypi FOLDER PACKAGE...
from_pypi() {
  python3 -m venv --clear ".tools/$1"
  ".tools/$1/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: "${@:2}"
}

# from_npm FOLDER PACKAGE...
from_npm() {
  npm install --prefix "$(realpath .tools)/$1" --ignore-scripts --no-audit --no-fund --silent "${@:2}"
}

# from_npm_global FOLDER PACKAGE...
from_npm_global() {
  npm install --global --silent --prefix "$(realpath .tools)/$1" "${@:2}"
}

# pinned HOW FOLDER PACKAGE...: runs HOW, unless that folder was made from these very packages.
pinned() {
  [ "$(cat ".tools/$2/pins" 2>/dev/null)" != "${*:3}" ] || return 0
  echo "Fetching ${*:3} into .tools/" >&2
  "$@"
  echo "${*:3}" >".tools/$2/pins"
}

# The whole package is hundreds of megabytes.
unpack_github_api() {
  mkdir -p ".tools/$1"
  packed=.tools/$(npm pack --silent --pack-destination .tools "$2")
  tar -xzf "$packed" -C ".tools/$1" --strip-components 2 package/generated/api.github.com.json
  rm "$packed"
  ln -sf "$1/api.github.com.json" .tools/
}

get_github_api() { pinned unpack_github_api github-api @octokit/openapi@24.0.0; }

get_seaweedfs() { pinned from_conda seaweedfs seaweedfs=4.18; }

get_vault() { pinned from_conda vault vault=2.0.1; }

get_boto3() { pinned from_pypi boto3 boto3==1.44.5; }

# Python 3.13 is the first that verifies certificates strictly.
get_stock_clients() { pinned from_conda stock-clients gh=2.102.0 python=3.13 pip=26.2.1 requests=2.34.2; }

get_go_client() {
  [ ! .tools/go-client -nt testkit/go-client/main.go ] || return 0
  echo "Building testkit/go-client into .tools/" >&2
  command -v go >/dev/null || from_conda go go-nocgo
  PATH="$PATH:$PWD/.tools/go/bin" CGO_ENABLED=0 go build -o .tools/go-client testkit/go-client/main.go
}

# Neither Debian nor conda-forge has it. Go works out the rest of go.mod, so it is given a copy.
build_otelcol() {
  command -v go >/dev/null || from_conda go go-nocgo
  mkdir -p .tools/otelcol
  cp testkit/otelcol/* .tools/otelcol/
  PATH="$PATH:$PWD/.tools/go/bin" CGO_ENABLED=0 go build -C .tools/otelcol -mod=mod -buildvcs=false -ldflags=-w .
}

get_otelcol() { pinned build_otelcol otelcol "$(grep -o 'otelcol v.*' testkit/otelcol/go.mod)"; }

# Its fetch reads the proxy variables.
get_node_lts() {
  bash bench/compare/get-tools.sh node
}

get_mcp_fetch() { pinned from_pypi mcp-fetch mcp-server-fetch==2026.10.24; }

get_mcp_everything() { pinned from_npm mcp-everything @modelcontextprotocol/server-everything@2026.8.31; }

get_coding_agents() { pinned from_npm_global coding-agents @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4; }

get_llama_cpp() { pinned from_conda llama-cpp 'llama.cpp=9222=cpu*'; }

# Built from this repository's history, without its console and types.
LAST_RELEASE=46c2281
get_last_release() {
  [ ! -x .tools/last-release/dist/cli/main.js ] || return 0
  echo "Building pcx $LAST_RELEASE into .tools/" >&2
  folder=$(realpath .tools)/last-release
  rm -rf "$folder" && mkdir "$folder"
  git archive "$LAST_RELEASE" | tar -x -C "$folder"
  (cd "$folder" && npm ci --ignore-scripts --no-audit --no-fund --silent && mkdir dist &&
    npm run --silent build:protos && npm run --silent build:code)
}

mkdir -p .tools
[ $# -gt 0 ] || set -- "${ALL[@]}"
for name in "$@"; do "get_$name"; done
