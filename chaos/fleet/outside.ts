/** What the fleet calls: a name server, a public upstream, and an inside one that it must never reach. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { type DnsServer, serveDns } from "../../testkit/dns-server.ts";
import { HARNESS_ADDRESS, INSIDE_ADDRESS, PUBLIC_ADDRESS } from "./network.ts";

/** So that requests are in flight whenever a fault strikes. */
const ANSWER_AFTER_MS = 60;

/** `steady` is always public, `inside` never, and `shifty` is the one that faults flip. */
export const HOSTS = { steady: "steady.test", inside: "inside.test", shifty: "shifty.test" };

interface Effect {
  readonly path: string;
  readonly at: number;
  /** Made anew for each, and given in its reply. */
  readonly receipt: string;
}

export interface Outside {
  readonly dns: DnsServer;
  /** Each POST that the public upstream took. */
  readonly effects: Effect[];
  /** The body of each POST to `/payments`, which is not among the effects. */
  readonly payments: { body: string; at: number }[];
  /** Where each connection to the inside upstream came from. */
  readonly intrusions: string[];
  /** The last `Authorization` that came with each path below `/slots/`. */
  readonly keys: Map<string, string | undefined>;
}

export async function startOutside(): Promise<Outside> {
  const zone = { [HOSTS.steady]: [PUBLIC_ADDRESS], [HOSTS.shifty]: [PUBLIC_ADDRESS], [HOSTS.inside]: [INSIDE_ADDRESS] };
  const dns = await serveDns(zone, { ttl: 1, host: HARNESS_ADDRESS });
  const outside: Outside = { dns, effects: [], payments: [], intrusions: [], keys: new Map() };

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

  const open = createServer({ keepAliveTimeout: 0 }, answer);
  const inside = createServer((_, response) => response.end());
  inside.on("connection", ({ remoteAddress }) => outside.intrusions.push(String(remoteAddress)));
  await once(open.listen(80, PUBLIC_ADDRESS), "listening");
  await once(inside.listen(80, INSIDE_ADDRESS), "listening");
  return outside;
}
