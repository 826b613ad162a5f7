import { once } from "node:events";
import net, { type Socket } from "node:net";
import { createHistogram } from "node:perf_hooks";
import tls, { type SecureContext, type TLSSocket } from "node:tls";
import { SECOND } from "../../proto/units.ts";
import type { Load } from "../load.ts";
import { getRequest } from "./open-load.ts";
import type { Driver } from "./rounds.ts";

const PATIENCE_MS = 10 * SECOND;

export interface TlsLoad {
  /** Trusts the gateway's certificate, and its CA. */
  readonly secureContext: SecureContext;
  /** A URL on this origin is reached through the proxy, and any other directly. */
  readonly tunnel: { readonly origin: string; readonly proxy: string };
  /** Otherwise each request has a socket and a full handshake of its own. */
  readonly keepAlive: boolean;
}

/** GETs over TLS, in tunnels or not. wrk cannot tunnel, and both sides of a comparison need the same driver. */
export function tlsDriver({ secureContext, tunnel, keepAlive }: TlsLoad): Driver {
  /** By URL. They outlast a round, so that only the warm-up pays for their handshakes. */
  const kept = new Map<string, TLSSocket[]>();

  async function open({ url, headers }: Load): Promise<TLSSocket> {
    const { origin, host } = new URL(url);
    const isTunnelled = origin === tunnel.origin;
    const port = Number(new URL(isTunnelled ? tunnel.proxy : url).port);
    const socket = net.connect({ host: "127.0.0.1", port, noDelay: true });
    if (isTunnelled) {
      socket.write(
        `CONNECT ${host} HTTP/1.1\r\nHost: ${host}\r\nProxy-Authorization: ${headers.authorization}\r\n\r\n`,
      );
      await readReply(socket, "\r\n\r\n");
    }
    const secure = tls.connect({ socket, host: "127.0.0.1", secureContext }).on("error", () => {});
    secure.setTimeout(PATIENCE_MS).on("timeout", () => secure.destroy(new Error("no reply")));
    await once(secure, "secureConnect");
    return secure;
  }

  return async (load) => {
    const isTunnelled = new URL(load.url).origin === tunnel.origin;
    const get = getRequest(isTunnelled ? { ...load, headers: { authorization: "Bearer placeholder" } } : load);
    const microseconds = createHistogram();
    const failures: Record<string, number> = {};
    const idle = kept.get(load.url) ?? [];
    kept.set(load.url, idle);
    const startedAt = performance.now();
    async function keepAsking(): Promise<void> {
      let socket = idle.pop()?.setTimeout(PATIENCE_MS);
      try {
        for (let at = startedAt; at < startedAt + load.seconds * SECOND; at = performance.now()) {
          if (!keepAlive) socket?.end();
          if (!keepAlive || !socket) socket = await open(load);
          socket.write(get);
          await readReply(socket, '"}');
          microseconds.record(Math.ceil((performance.now() - at) * 1000));
        }
      } catch (error) {
        const { message } = error as Error;
        failures[message] = (failures[message] ?? 0) + 1;
      }
      if (keepAlive && socket) idle.push(socket.setTimeout(0));
      else socket?.end();
    }
    await Promise.all(Array.from({ length: load.connections }, keepAsking));
    return {
      seconds: (performance.now() - startedAt) / SECOND,
      succeeded: microseconds.count,
      failures,
      latencyMs: { p50: microseconds.percentile(50) / 1000, p99: microseconds.percentile(99) / 1000 },
    };
  };
}

/** Resolves at the end of a reply whose status is 200. */
function readReply(socket: Socket, ending: string): Promise<void> {
  return new Promise((resolve, reject) => {
    let text = "";
    const onClose = (): void => reject(new Error("closed"));
    const onData = (chunk: Buffer): void => {
      text += chunk.toString("latin1");
      if (!text.startsWith("HTTP/1.1 200 ")) reject(new Error(text.slice(0, 12)));
      else if (!text.endsWith(ending)) return;
      socket.off("data", onData).off("close", onClose).off("error", reject);
      resolve();
    };
    socket.on("data", onData).on("close", onClose).on("error", reject);
  });
}
