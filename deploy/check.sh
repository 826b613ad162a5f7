#!/usr/bin/env bash
# Checks the container and Kubernetes files with validators that are too large for `npm test`. It needs micromamba, and
# puts them in .tools/deploy/. No container runs: the manifests go to an API server on loopback, with no cluster behind it.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$PWD/.tools/deploy
[ -x "$tools/bin/kube-apiserver" ] || micromamba create --yes --quiet --prefix "$tools" --override-channels \
  --channel conda-forge docker-compose etcd kubernetes-client kubernetes-server
[ -x "$tools/node_modules/.bin/dockerfile-utils" ] || npm install --silent --ignore-scripts --prefix "$tools" dockerfile-utils@0.16.3
PATH=$tools/bin:$tools/node_modules/.bin:$PATH

scratch=$(mktemp -d)
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; wait 2>/dev/null; rm -r "$scratch"' EXIT
tar -c --exclude secrets deploy | tar -x -C "$scratch"
cd "$scratch/deploy"

echo "== Dockerfile"
dockerfile-utils lint docker/Dockerfile

echo "== Compose"
./make-secrets.sh docker/secrets nats-1 nats-2 nats-3 >/dev/null
docker-compose --file docker/compose.yaml --profile monitoring config --quiet

echo "== Kubernetes"
free_port() { node -e 'const s = net.createServer().listen(0, "127.0.0.1", () => (console.log(`${s.address().port}`), s.close()))'; }
store=http://127.0.0.1:$(free_port) peers=http://127.0.0.1:$(free_port) port=$(free_port) token=$(openssl rand -hex 16)
echo "$token,check,check,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048
etcd --data-dir etcd --listen-client-urls "$store" --advertise-client-urls "$store" --listen-peer-urls "$peers" &>etcd.log &
kube-apiserver --etcd-servers "$store" --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$port" \
  --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens.csv --anonymous-auth=false \
  --service-cluster-ip-range 10.96.0.0/24 --service-account-issuer check \
  --service-account-key-file accounts.key --service-account-signing-key-file accounts.key &>apiserver.log &
kube() {
  kubectl --kubeconfig /dev/null --cache-dir cache --server "https://127.0.0.1:$port" --token "$token" \
    --certificate-authority certs/apiserver.crt "$@"
}
tries=0
until kube get --raw /readyz &>/dev/null; do
  if ((++tries > 120)); then tail apiserver.log >&2 && exit 1; fi
  sleep 1
done
# A pod that breaks the namespace's `restricted` standard is a warning here.
for folder in kubernetes kubernetes/example kubernetes/inside-issuer; do
  kube apply --validate=strict --warnings-as-errors --kustomize $folder
done
