import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { newToken } from "../access/tokens.ts";
import type { Documents } from "../proto/config/documents.ts";
import type { Manifest } from "../proto/config/manifest.ts";
import type { Lifecycle } from "./lifecycle.ts";

const NAMES = ["demo", "demo-inside"];

export interface Demo {
  readonly manifest: Manifest;
  /** What to paste, given the gateway's URL. */
  commands(gateway: string): { proxied: string; refused: string };
}

/** The demo is applied as a file is, and so would remove what a real file has declared in this store. */
export function demoWouldHarm(documents: Documents): boolean {
  const declared = [...documents.list("connection"), ...documents.list("caller")].filter(
    ({ owner }) => owner === "file",
  );
  return declared.some(({ name }) => !NAMES.includes(name));
}

/** A small API on loopback that wants a key and carelessly echoes it, behind two real connections. */
export async function startDemo(lifecycle: Lifecycle): Promise<Demo> {
  const key = `sk-demo-${randomBytes(12).toString("hex")}`;
  const server = createServer(({ headers: { authorization } }, response) => {
    const known = authorization === `Bearer ${key}`;
    const message = known ? "Hello. pcx added my key, and masked it in this echo." : "That is not my key.";
    response.writeHead(known ? 200 : 401, { "Content-Type": "application/json" });
    response.end(`${JSON.stringify({ message, authorization })}\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  lifecycle.onStop(() => server.close().closeAllConnections());

  const { port } = server.address() as AddressInfo;
  const token = newToken();
  const auth = { type: "bearer", token: key } as const;
  const curl = (gateway: string, name: string): string =>
    `curl -H 'Authorization: Bearer ${token}' ${gateway}/c/${name}/hello`;
  return {
    manifest: {
      connections: {
        demo: { url: `http://127.0.0.1:${port}`, auth, private: ["127.0.0.1/32"] },
        "demo-inside": { url: `http://localhost:${port}`, auth },
      },
      callers: { demo: { token, connections: NAMES } },
    },
    commands: (gateway) => ({ proxied: curl(gateway, "demo"), refused: curl(gateway, "demo-inside") }),
  };
}
