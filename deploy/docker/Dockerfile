# From the repository's root:
#   docker build -f deploy/docker/Dockerfile -t pcx .                      for hosts, gateways and `pcx up`
#   docker build -f deploy/docker/Dockerfile -t pcx-node --target node .   with what modules run on

FROM docker.io/library/node:24-bookworm-slim AS build
WORKDIR /src
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build && npm ci --ignore-scripts --omit=dev

FROM docker.io/library/node:24-bookworm-slim AS base
RUN apt-get update \
  && apt-get install --yes --no-install-recommends ca-certificates nftables tini \
  && rm -rf /var/lib/apt/lists/* \
  && useradd --uid 10001 --user-group --home-dir /var/lib/pcx --shell /usr/sbin/nologin pcx \
  && install -d -o pcx -g pcx -m 700 /var/lib/pcx \
  && ln -s /opt/pcx/dist/cli/main.js /usr/local/bin/pcx
COPY --from=build /src/package.json /opt/pcx/
COPY --from=build /src/node_modules /opt/pcx/node_modules
COPY --from=build /src/dist /opt/pcx/dist
COPY --chmod=755 deploy/docker/behind-firewall /usr/local/bin/
WORKDIR /var/lib/pcx
EXPOSE 7400 7401 7402
# tini collects the processes that a killed module leaves.
ENTRYPOINT ["tini", "--", "pcx"]
CMD ["--help"]

FROM base AS node
RUN apt-get update \
  && apt-get install --yes --no-install-recommends git python3 \
  && rm -rf /var/lib/apt/lists/* \
  && npm install --ignore-scripts --prefix /tmp/deno --cache /tmp/deno/cache deno@2.9.6 \
  && install -m 755 /tmp/deno/node_modules/@deno/*/deno /usr/local/bin/ \
  && rm -r /tmp/deno
USER 10001:10001

FROM base
USER 10001:10001
