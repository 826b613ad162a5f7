import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf, PcxError } from "../proto/failure.ts";
import type { Stage } from "./stage.ts";

const SERVER = fileURLToPath(new URL("upstream-server.js", import.meta.url));
export const LARGE_PATH = "/v1/orders/all";

export interface Upstream {
  readonly port: number;
  readonly url: string;
  /** Only a request that holds it gets 200, so a proxy that does not add it cannot score. */
  readonly key: string;
  /** With TLS: the file of its self-signed certificate, for `localhost` and 127.0.0.1. */
  readonly ca?: string;
}

/** An API on loopback, in a process of its own, that answers every GET with 1 KB of JSON, or `LARGE_PATH` with 1 MB. */
export async function startUpstream(
  stage: Stage,
  { tls, delayMs = 0 }: { tls: boolean; delayMs?: number },
): Promise<Upstream> {
  const key = `sk-bench-${randomBytes(16).toString("hex")}`;
  const identity = tls ? makeIdentity(stage) : [];
  const { port } = await stage
    .start([process.execPath, SERVER, key, `${delayMs}`, ...identity])
    .announcement<{ port: number }>();
  return { port, url: `${tls ? "https" : "http"}://127.0.0.1:${port}`, key, ca: identity[0] };
}

/** The files of a certificate for loopback, and of its key. */
export function makeIdentity({ folder }: Stage): string[] {
  const request = "req -x509 -config /dev/null -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
  const names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
  const command = `${request} ${names} -out upstream.pem -keyout upstream.key`;
  try {
    execFileSync("openssl", command.split(" "), { cwd: folder, stdio: "pipe" });
  } catch (error) {
    throw new PcxError("unavailable", `openssl made no certificate for the upstream (${messageOf(error)}); install it`);
  }
  return [join(folder, "upstream.pem"), join(folder, "upstream.key")];
}
