/** What receives an export. */
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { startUpstream, type Upstream } from "./upstream.ts";

export type Exported = Record<string, unknown> & { readonly id: string; readonly log: string };

interface OtlpLogs {
  resourceLogs: { scopeLogs: { logRecords: { body: { stringValue: string } }[] }[] }[];
}

/** Takes lines of JSON, each a record or an OTLP request. */
export function exportedIn(text: string): Exported[] {
  return text.split("\n").flatMap((line) => {
    const parsed: Exported | OtlpLogs | [] = line ? JSON.parse(line) : [];
    if (!("resourceLogs" in parsed)) return parsed;
    const records = (parsed as OtlpLogs).resourceLogs
      .flatMap(({ scopeLogs }) => scopeLogs)
      .flatMap(({ logRecords }) => logRecords);
    return records.map(({ body }) => JSON.parse(body.stringValue));
  });
}

export interface LogReceiver extends Upstream {
  /** What it answers. It keeps the records only with 200. */
  status: number;
  /** Each time that one was accepted at this path. */
  at(path: string): Exported[];
}

export async function startLogReceiver(at: { port?: number } = {}): Promise<LogReceiver> {
  const accepted = new Map<string | undefined, Exported[]>();
  const upstream = await startUpstream(async (request, response) => {
    const body = await buffer(request).catch(() => undefined);
    if (body && receiver.status === 200) {
      const text = (request.headers["content-encoding"] === "gzip" ? gunzipSync(body) : body).toString();
      accepted.set(request.url, [...(accepted.get(request.url) ?? []), ...exportedIn(text)]);
    }
    response.writeHead(receiver.status).end("{}");
  }, at);
  const receiver: LogReceiver = { ...upstream, status: 200, at: (path) => accepted.get(path) ?? [] };
  return receiver;
}

/** The ids of requests that no record names. */
export function missingFrom(records: readonly Exported[], requestIds: readonly string[]): string[] {
  const arrived = new Set(records.map(({ requestId }) => requestId));
  return requestIds.filter((id) => !arrived.has(id));
}
