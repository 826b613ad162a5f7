import { connect } from "node:net";
import { createHistogram } from "node:perf_hooks";
import { SECOND } from "../../proto/units.ts";
import { PATH } from "../pcx.ts";
import type { Upstream } from "../upstream.ts";
import { getRequest } from "./open-load.ts";
import type { Driver } from "./rounds.ts";

const PATIENCE_MS = 10 * SECOND;

/** Each request is a new CONNECT tunnel through the proxy at `url`, with one GET to a plain upstream, and its close. */
export function tunnelDriver(upstream: Upstream): Driver {
  const target = `127.0.0.1:${upstream.port}`;
  const get = getRequest({ url: upstream.url + PATH, headers: { authorization: `Bearer ${upstream.key}` } });

  /** True if the proxy, and then the upstream, answered 200. */
  function tunnel(port: number, opening: string): Promise<boolean> {
    const socket = connect({ host: "127.0.0.1", port, noDelay: true, timeout: PATIENCE_MS });
    let agreed = 0;
    socket.write(opening);
    socket.on("data", (reply) => {
      if (reply.includes("HTTP/1.1 200 ") && ++agreed === 1) socket.write(get);
      else socket.end();
    });
    socket.on("timeout", () => socket.destroy()).on("error", () => {});
    return new Promise((resolve) => socket.on("close", () => resolve(agreed === 2)));
  }

  return async ({ url, headers, connections, seconds }) => {
    const port = Number(new URL(url).port);
    const opening = `CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\nProxy-Authorization: ${headers.authorization}\r\n\r\n`;
    const microseconds = createHistogram();
    const startedAt = performance.now();
    let failed = 0;
    async function keepOpening(): Promise<void> {
      for (let at = startedAt; at < startedAt + seconds * SECOND && failed === 0; at = performance.now()) {
        if (await tunnel(port, opening)) microseconds.record(Math.ceil((performance.now() - at) * 1000));
        else failed++;
      }
    }
    await Promise.all(Array.from({ length: connections }, keepOpening));
    const failures: Record<string, number> = failed > 0 ? { "no tunnel": failed } : {};
    return {
      seconds: (performance.now() - startedAt) / SECOND,
      succeeded: microseconds.count,
      failures,
      latencyMs: { p50: microseconds.percentile(50) / 1000, p99: microseconds.percentile(99) / 1000 },
    };
  };
}
