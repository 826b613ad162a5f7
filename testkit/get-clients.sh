#!/usr/bin/env bash
# Fetches the large programs that the *.third-party.test.ts files drive into .tools/, where they are missing.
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

GITHUB_API_VERSION=24.0.0
get_github_api() {
  [ ! -f .tools/api.github.com.json ] || return 0
  echo "Fetching GitHub's API description $GITHUB_API_VERSION into .tools/" >&2
  packed=.tools/$(npm pack --silent --pack-destination .tools "@octokit/openapi@$GITHUB_API_VERSION")
  tar -xzf "$packed" -C .tools --strip-components 2 package/generated/api.github.com.json
  rm "$packed"
}

SEAWEEDFS_VERSION=4.18
get_seaweedfs() {
  [ ! -x .tools/seaweedfs/bin/weed ] || return 0
  echo "Fetching SeaweedFS $SEAWEEDFS_VERSION into .tools/" >&2
  from_conda seaweedfs "seaweedfs=$SEAWEEDFS_VERSION"
}

VAULT_VERSION=2.0.1
get_vault() {
  [ ! -x .tools/vault/bin/vault ] || return 0
  echo "Fetching Vault $VAULT_VERSION into .tools/" >&2
  from_conda vault "vault=$VAULT_VERSION"
}

BOTO3_VERSION=1.44.5
get_boto3() {
  [ ! -x .tools/boto3/bin/python ] || ! .tools/boto3/bin/python -c 'import boto3' 2>/dev/null || return 0
  echo "Fetching boto3 $BOTO3_VERSION into .tools/" >&2
  from_pypi boto3 "boto3==$BOTO3_VERSION"
}

# Python 3.13 is the first that verifies certificates strictly.
STOCK_CLIENTS=(gh=2.102.0 python=3.13 pip=26.2.1 requests=2.34.2)
get_stock_clients() {
  [ ! -x .tools/stock-clients/bin/gh ] || return 0
  echo "Fetching ${STOCK_CLIENTS[*]} into .tools/" >&2
  from_conda stock-clients "${STOCK_CLIENTS[@]}"
}

get_go_client() {
  [ ! .tools/go-client -nt testkit/go-client/main.go ] || return 0
  echo "Building testkit/go-client into .tools/" >&2
  command -v go >/dev/null || from_conda go go-nocgo
  PATH="$PATH:$PWD/.tools/go/bin" CGO_ENABLED=0 go build -o .tools/go-client testkit/go-client/main.go
}

# Neither Debian nor conda-forge has it. Go works out the rest of go.mod, so it is given a copy.
get_otelcol() {
  [ ! -x .tools/otelcol/otelcol ] || return 0
  echo "Building the OpenTelemetry Collector into .tools/" >&2
  command -v go >/dev/null || from_conda go go-nocgo
  mkdir -p .tools/otelcol
  cp testkit/otelcol/* .tools/otelcol/
  PATH="$PATH:$PWD/.tools/go/bin" CGO_ENABLED=0 go build -C .tools/otelcol -mod=mod -buildvcs=false -ldflags=-w .
}

# Its fetch reads the proxy variables.
get_node_lts() {
  bash bench/compare/get-tools.sh node
}

MCP_FETCH_VERSION=2026.10.24
get_mcp_fetch() {
  [ ! -x .tools/mcp-fetch/bin/mcp-server-fetch ] || return 0
  echo "Fetching mcp-server-fetch $MCP_FETCH_VERSION into .tools/" >&2
  from_pypi mcp-fetch "mcp-server-fetch==$MCP_FETCH_VERSION"
}

MCP_EVERYTHING_VERSION=2026.8.31
get_mcp_everything() {
  [ ! -x .tools/mcp-everything/node_modules/.bin/mcp-server-everything ] || return 0
  echo "Fetching server-everything $MCP_EVERYTHING_VERSION into .tools/" >&2
  npm install --prefix "$(realpath .tools)/mcp-everything" --ignore-scripts --no-audit --no-fund --silent \
    "@modelcontextprotocol/server-everything@$MCP_EVERYTHING_VERSION"
}

CLAUDE_CODE_VERSION=2.1.358
CODEX_VERSION=0.177.4
get_coding_agents() {
  [ ! -x .tools/coding-agents/bin/claude ] || [ ! -x .tools/coding-agents/bin/codex ] || return 0
  echo "Fetching Claude Code $CLAUDE_CODE_VERSION and Codex $CODEX_VERSION into .tools/" >&2
  npm install --global --silent --prefix "$(realpath .tools)/coding-agents" \
    "@anthropic-ai/claude-code@$CLAUDE_CODE_VERSION" "@openai/codex@$CODEX_VERSION"
}

LLAMA_CPP_VERSION=9222
get_llama_cpp() {
  [ ! -x .tools/llama-cpp/bin/llama-server ] || return 0
  echo "Fetching llama.cpp $LLAMA_CPP_VERSION into .tools/" >&2
  from_conda llama-cpp "llama.cpp=$LLAMA_CPP_VERSION=cpu*"
}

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
