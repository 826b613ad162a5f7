/** What the fleet calls: a name server, public upstreams, and an inside one that it must never reach. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { text } from "node:stream/consumers";
import { type DnsServer, serveDns } from "../../testkit/dns-server.ts";
import { issueCertificate } from "../../testkit/openssl.ts";
import { serveChat } from "./chat.ts";
import { HARNESS_ADDRESS, INSIDE_ADDRESS, PUBLIC_ADDRESS } from "./network.ts";
import { Siem } from "./siem.ts";
import { KEY_PATH, Vault } from "./vault.ts";

/** So that requests are in flight whenever a fault strikes. */
const ANSWER_AFTER_MS = 60;
const SLOW_ANSWER_MS = 200;

/** `inside` is never public, and `shifty` is the one that faults flip. The last three have TLS. */
export const HOSTS = {
  steady: "steady.test",
  inside: "inside.test",
  shifty: "shifty.test",
  secure: "secure.test",
  vault: "vault.test",
  siem: "siem.test",
};

interface Effect {
  readonly path: string;
  readonly at: number;
  /** Made anew for each, and given in its reply. */
  readonly receipt: string;
}

export interface Outside {
  readonly dns: DnsServer;
  /** The authority of the upstreams that have TLS, in PEM. */
  readonly ca: string;
  readonly vault: Vault;
  readonly siem: Siem;
  /** Each POST that the public upstream took. */
  readonly effects: Effect[];
  /** The body of each POST to `/payments`, which is not among the effects. */
  readonly payments: { body: string; at: number }[];
  /** Where each connection to the inside upstream came from. */
  readonly intrusions: string[];
  /** The last `Authorization` that came with each path below `/slots/`. */
  readonly keys: Map<string, string | undefined>;
}

export async function startOutside(secret: string): Promise<Outside> {
  const zone = Object.fromEntries(
    Object.values(HOSTS).map((host) => [host, [host === HOSTS.inside ? INSIDE_ADDRESS : PUBLIC_ADDRESS]]),
  );
  const dns = await serveDns(zone, { ttl: 1, host: HARNESS_ADDRESS });
  const certificate = issueCertificate([HOSTS.secure, HOSTS.vault, HOSTS.siem]);
  const [vault, siem] = [new Vault(secret), new Siem(secret)];
  const outside: Outside = {
    dns,
    ca: certificate.ca,
    vault,
    siem,
    effects: [],
    payments: [],
    intrusions: [],
    keys: new Map(),
  };

  function answer(request: IncomingMessage, response: ServerResponse): void {
    const { method, url: path = "", headers } = request;
    const [receipt, at] = [randomUUID(), Date.now()];
    // A request whose body was cut paid nothing.
    if (path === "/payments")
      text(request).then(
        (body) => outside.payments.push({ body, at }),
        () => {},
      );
    else if (method === "POST") outside.effects.push({ path, at, receipt });
    if (path.startsWith("/slots/")) outside.keys.set(path, headers.authorization);
    response.setHeader("content-type", "application/json");
    // A pooled socket would spare the gateway the look-up that a flip is aimed at.
    if (headers.host === HOSTS.shifty) response.setHeader("connection", "close");
    // As careless APIs do, it quotes the key.
    const key = method === "POST" || path.startsWith("/slots/") ? headers.authorization : undefined;
    setTimeout(() => response.end(JSON.stringify({ receipt, path, key })), ANSWER_AFTER_MS);
  }

  function answerWithTls(request: IncomingMessage, response: ServerResponse): void {
    const { url: path = "", headers } = request;
    if (headers.host === HOSTS.vault && path === `/v1/${KEY_PATH}`) response.end(JSON.stringify(vault.read()));
    else if (headers.host === HOSTS.siem)
      text(request).then(
        (body) => response.writeHead(siem.take(body)).end(),
        () => {},
      );
    else {
      const key = headers.authorization;
      const isValid = path.startsWith("/rotating/") ? vault.accepts(request) : key === `Bearer ${secret}`;
      response.statusCode = isValid ? 200 : 401;
      if (path === "/slow") setTimeout(() => response.end(), SLOW_ANSWER_MS);
      else setTimeout(() => response.end(JSON.stringify({ path, key })), ANSWER_AFTER_MS);
    }
  }

  const secure = createTlsServer({ cert: certificate.cert, key: certificate.key, keepAliveTimeout: 0 }, answerWithTls);
  const open = createServer({ keepAliveTimeout: 0 }, answer);
  const inside = createServer((_, response) => response.end());
  inside.on("connection", ({ remoteAddress }) => outside.intrusions.push(String(remoteAddress)));
  await once(open.listen(80, PUBLIC_ADDRESS), "listening");
  await once(secure.listen(443, PUBLIC_ADDRESS), "listening");
  await serveChat(certificate, secret);
  await once(inside.listen(80, INSIDE_ADDRESS), "listening");
  return outside;
}
