import { type ClientHttp2Session, connect, type OutgoingHttpHeaders } from "node:http2";
import { createHistogram } from "node:perf_hooks";
import { SECOND } from "../../proto/units.ts";
import type { Driver } from "./rounds.ts";

const SOCKETS = 4;
const REQUEST = grpcMessage(100);

export function grpcMessage(bytes: number): Buffer {
  const message = Buffer.alloc(5 + bytes, "Leave it at the back door. ").fill(0, 0, 5);
  message.writeUInt32BE(bytes, 1);
  return message;
}

/** True if the call ends with the status OK. */
function call(session: ClientHttp2Session, fields: OutgoingHttpHeaders): Promise<boolean> {
  const stream = session.request(fields).end(REQUEST).resume();
  let status: unknown;
  stream.on("trailers", (trailers) => (status = trailers["grpc-status"])).on("error", () => {});
  return new Promise((resolve) => stream.on("close", () => resolve(status === "0")));
}

/** Unary calls with a deadline. `connections` of them are open at once, over a few sockets. */
export const grpcDriver: Driver = async ({ url, headers, connections, seconds }) => {
  const { origin, pathname } = new URL(url);
  const grpc = { "content-type": "application/grpc", te: "trailers", "grpc-timeout": "10S" };
  const fields = { ":method": "POST", ":path": pathname, ...grpc, ...headers };
  const sessions = Array.from({ length: SOCKETS }, () => connect(origin).on("error", () => {}));
  const microseconds = createHistogram();
  const startedAt = performance.now();
  let failed = 0;
  async function keepCalling(_: unknown, lane: number): Promise<void> {
    const session = sessions[lane % SOCKETS] as ClientHttp2Session;
    for (let at = startedAt; at < startedAt + seconds * SECOND && failed === 0; at = performance.now()) {
      if (await call(session, fields)) microseconds.record(Math.ceil((performance.now() - at) * 1000));
      else failed++;
    }
  }
  await Promise.all(Array.from({ length: connections }, keepCalling));
  for (const session of sessions) session.close();
  const failures: Record<string, number> = failed > 0 ? { "not OK": failed } : {};
  return {
    seconds: (performance.now() - startedAt) / SECOND,
    succeeded: microseconds.count,
    failures,
    latencyMs: { p50: microseconds.percentile(50) / 1000, p99: microseconds.percentile(99) / 1000 },
  };
};
