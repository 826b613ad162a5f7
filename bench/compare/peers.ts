/** Other proxies, each in one process. A reverse proxy keeps its connections alive, verifies the upstream and adds the key. */
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { HEADERS, PATH } from "../pcx.ts";
import type { Stage } from "../stage.ts";
import { LARGE_PATH, type Upstream } from "../upstream.ts";
import { findProgram, freePort, isListening } from "./machine.ts";
import { say } from "./report.ts";
import type { Contender } from "./rounds.ts";
import type { Setting } from "./suite.ts";

export const FASTIFY = "@fastify/http-proxy";
export const NGINX_GRPC = "nginx, with grpc_pass";
export const BARE = "node:http and undici";

/** The command that runs it on this port; undefined if it is not installed. */
type Peer = (stage: Stage, port: number, upstream: Upstream) => string[] | undefined;

function onNode(program: string, port: number, { url, key, ca = "" }: Upstream): string[] {
  return [process.execPath, fileURLToPath(new URL(program, import.meta.url)), `${port}`, url, key, ca];
}

const bare: Peer = (_, port, upstream) => onNode("bare-proxy.js", port, upstream);

const fastify: Peer = (_, port, upstream) => {
  try {
    createRequire(import.meta.url).resolve(FASTIFY);
  } catch {
    return undefined;
  }
  return onNode("fastify-proxy.js", port, upstream);
};

/** `serverOf` gives the body of its `server` block. */
function nginxWith(serverOf: (port: number, upstream: Upstream) => string): Peer {
  return (stage, port, upstream) => {
    const program = findProgram("nginx");
    const scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path nginx-${use};`);
    const config = `
      daemon off; master_process off; pid nginx.pid; error_log stderr;
      events { worker_connections 1024; }
      http {
        ${scratch.join(" ")}
        access_log nginx.log combined buffer=64k flush=100ms;
        keepalive_requests 100000000;
        upstream api { server 127.0.0.1:${upstream.port}; keepalive 128; keepalive_requests 100000000; }
        server { ${serverOf(port, upstream)} }
      }`;
    return program ? [program, "-e", "stderr", "-p", stage.folder, "-c", stage.write("nginx.conf", config)] : undefined;
  };
}

const nginx = nginxWith(
  (port, upstream) => `
    listen 127.0.0.1:${port};
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header Authorization "Bearer ${upstream.key}";
    proxy_ssl_protocols TLSv1.3;
    proxy_ssl_verify on;
    proxy_ssl_name localhost;
    proxy_ssl_trusted_certificate "${upstream.ca}";
    location / { proxy_pass https://api; }
    location = ${LARGE_PATH} { proxy_pass https://api; proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k; }`,
);

const nginxGrpc = nginxWith(
  (port, upstream) => `
    listen 127.0.0.1:${port} http2;
    grpc_set_header Authorization "Bearer ${upstream.key}";
    grpc_ssl_protocols TLSv1.3;
    grpc_ssl_verify on;
    grpc_ssl_name localhost;
    grpc_ssl_trusted_certificate "${upstream.ca}";
    location / { grpc_pass grpcs://api; }`,
);

const haproxy: Peer = (stage, port, upstream) => {
  const program = findProgram("haproxy");
  const config = `
    global
      nbthread 1
      maxconn 400
    listen api
      mode http
      bind 127.0.0.1:${port}
      timeout connect 10s
      timeout client 60s
      timeout server 60s
      http-reuse always
      http-request set-header Authorization "Bearer ${upstream.key}"
      server api 127.0.0.1:${upstream.port} ssl verify required verifyhost localhost ca-file "${upstream.ca}"\n`;
  return program ? [program, "-db", "-f", stage.write("haproxy.cfg", config)] : undefined;
};

/** A forward proxy for tunnels to the upstream's address. It asks for no password, and has no name to look up. */
const squid: Peer = (stage, port, upstream) => {
  const program = findProgram("squid");
  const config = `
    http_port 127.0.0.1:${port}
    acl api dst -n 127.0.0.1
    acl api_port port ${upstream.port}
    http_access allow api api_port
    http_access deny all
    visible_hostname localhost
    dns_nameservers 127.0.0.1
    pinger_enable off
    cache deny all
    pid_filename none
    cache_log /dev/null
    buffered_logs on
    access_log stdio:${stage.folder}/squid.log\n`;
  return program ? [program, "-N", "-d1", "-f", stage.write("squid.conf", config)] : undefined;
};

const PEERS = { [BARE]: bare, [FASTIFY]: fastify, nginx, [NGINX_GRPC]: nginxGrpc, HAProxy: haproxy, Squid: squid };

/** Those of them that are installed. The others are named. */
export async function startPeers(
  { stage, core }: Setting,
  upstream: Upstream,
  names: readonly (keyof typeof PEERS)[],
): Promise<Contender[]> {
  const started: Contender[] = [];
  for (const name of names) {
    const port = await freePort();
    const command = PEERS[name](stage, port, upstream);
    if (!command) {
      say(`${name} is not installed, so it is left out.`);
      continue;
    }
    const { pid, until } = stage.start(command, core);
    await until(() => isListening(port));
    started.push({ name, pid, url: `http://127.0.0.1:${port}${PATH}`, headers: HEADERS });
  }
  return started;
}
