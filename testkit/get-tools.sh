#!/usr/bin/env bash
# Gets the programs that the tests drive, where they are missing. Tests that need one which cannot be had are skipped,
# unless PCX_TEST_SKIPS=fail, and then this fails too.
set -euo pipefail
cd "$(dirname "$0")/.."

missing=()
need() { PATH="$PATH:/usr/sbin:/sbin" command -v "$1" >/dev/null || missing+=("$2"); }
need "${PCX_TEST_CHROMIUM:-chromium-headless-shell}" chromium-headless-shell
need curl curl
need git git
need haproxy haproxy
need openssl openssl
if [ "$(uname)" = Linux ]; then
  need ip iproute2
  need nft nftables
  need ps procps
  need script bsdutils
  need unshare util-linux
fi

can_install() { [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; }
install_packages() {
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

get_packages() {
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! can_install; then
    echo "Some tests need these packages, which only root can install: ${missing[*]}" >&2
    exit 1
  fi
  install_packages "${missing[@]}"
}

# Debian's own nats-server is too old for a cluster, so a current one is built from source.
NATS_VERSION=v2.15.3
PATH="$PATH:/usr/local/go/bin"
is_current_nats() { "$1" --version 2>/dev/null | grep -qE 'v(2\.[1-9][0-9]|[3-9])\.'; }
has_nats() { is_current_nats "${PCX_TEST_NATS:-.tools/nats-server}" || is_current_nats nats-server; }
get_nats() {
  if has_nats; then return; fi
  if command -v go >/dev/null; then
    echo "Building nats-server $NATS_VERSION into .tools/" >&2
    CGO_ENABLED=0 GOBIN="$PWD/.tools" go install -ldflags=-w "github.com/nats-io/nats-server/v2@$NATS_VERSION" && return
  fi
  echo "The tests of a mesh need nats-server 2.10 or later on the PATH, or Go 1.26 or later to build it." >&2
  exit 1
}

# The oldest server that pcx supports. Where apt does not offer it, the tests that need it are skipped.
get_old_nats() {
  [ ! -e .tools/nats-server-2.9 ] && apt-cache show nats-server 2>/dev/null | grep '^Version: 2\.9\.' >/dev/null || return 0
  unpacked=$(mktemp -d)
  if (cd "$unpacked" && apt-get download -qq nats-server 2>/dev/null && dpkg -x nats-server_2.9.*.deb .); then
    mv "$unpacked/usr/sbin/nats-server" .tools/nats-server-2.9
  fi
  rm -r "$unpacked"
}

# Where apt does not offer it, the tests of the alerts are skipped.
get_promtool() {
  [ ! -e .tools/promtool ] && apt-cache show prometheus >/dev/null 2>&1 || return 0
  unpacked=$(mktemp -d)
  if (cd "$unpacked" && apt-get download -qq prometheus 2>/dev/null && dpkg -x prometheus_*.deb .); then
    find "$unpacked/usr/bin" -name promtool -exec mv {} .tools/ ';'
  fi
  rm -r "$unpacked"
}

DENO_VERSION=2.9.6
get_deno() {
  [ ! -x .tools/deno ] || return 0
  echo "Fetching Deno $DENO_VERSION into .tools/" >&2
  unpacked=$(mktemp -d)
  npm install --silent --ignore-scripts --prefix "$unpacked" "deno@$DENO_VERSION"
  install -m 755 "$unpacked"/node_modules/@deno/*/deno .tools/deno
  rm -r "$unpacked"
}

PYTHON_VERSION=3.14
get_python() {
  [ ! -x ".tools/python${PYTHON_VERSION}t" ] || return 0
  if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "The tests of Python modules need micromamba, to fetch Python from conda-forge." >&2
    exit 1
  fi
  echo "Fetching free-threaded CPython $PYTHON_VERSION into .tools/" >&2
  rm -rf .tools/python
  "$conda" create --yes --quiet --prefix "$PWD/.tools/python" --override-channels --channel conda-forge \
    "python-freethreading=$PYTHON_VERSION"
  ln -sf "python/bin/python${PYTHON_VERSION}t" .tools/
}

# Each of these waits on the network, so they run side by side.
started=()
start() { "$1" & started+=($!); }
trap wait EXIT
mkdir -p .tools
if ! has_nats && ! command -v go >/dev/null && can_install; then install_packages golang-go || true; fi
start get_nats
# Custom modules run on these two. The tests put .tools/ first on the PATH.
if [ "$(uname)" = Linux ]; then
  start get_deno
  start get_python
fi
failed=0
get_packages &
wait $! || failed=1
start get_promtool
start get_old_nats
for job in "${started[@]}"; do wait "$job" || failed=1; done
[ $failed = 0 ] || [ "${PCX_TEST_SKIPS:-}" != fail ]
