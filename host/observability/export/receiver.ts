import { promisify } from "node:util";
import { constants, gzip } from "node:zlib";
import type { Requests } from "../../../mesh/mesh.ts";
import { retryAfterMs } from "../../../platform/backoff.ts";
import { messageOf } from "../../../proto/failure.ts";
import { retryAfterIn } from "../../../proto/module/http-port.ts";
import type { ExportDocument } from "../../../proto/telemetry/export.ts";
import { MINUTE, SECOND } from "../../../proto/units.ts";
import { fetchViaGateway, type Reply } from "../../core/outbound/fetch.ts";
import { formatOf } from "./formats.ts";
import type { Payload } from "./payload.ts";
import { PURPOSE } from "./sources.ts";

export const TIMEOUT_MS = 30 * SECOND;
export const MAX_RETRY_AFTER_MS = 10 * MINUTE;
const MAX_QUOTED_LENGTH = 200;
/** Of what the request held, so the same one is never sent again. */
const REFUSALS = [400, 413, 422];
/** OTLP's signs of a passing fault. */
const PASSING = [429, 502, 503, 504];

export type Outcome =
  | { readonly kind: "accepted"; readonly rejected: number; readonly detail: string }
  | { readonly kind: "refused"; readonly detail: string }
  | { readonly kind: "failed"; readonly detail: string; readonly waitMs?: number | undefined };

/** Posts records through a gateway. Never rejects. */
export async function post(requests: Requests, spec: ExportDocument, payload: Payload): Promise<Outcome> {
  try {
    return outcomeOf(await send(requests, spec, payload), spec, payload.count);
  } catch (error) {
    return { kind: "failed", detail: messageOf(error) };
  }
}

/** It does not await the reply, so the body is garbage while it is still young. */
async function send(requests: Requests, spec: ExportDocument, payload: Payload): Promise<Reply> {
  const { workspace, connection, path, compression } = spec;
  const format = formatOf(spec);
  const plain = payload.takeBody();
  const headers: [string, string][] = [["Content-Type", format.contentType]];
  if (compression === "gzip") headers.push(["Content-Encoding", "gzip"]);
  const body = compression === "gzip" ? await promisify(gzip)(plain, { level: constants.Z_BEST_SPEED }) : plain;
  const request = { method: "POST", target: path ?? format.defaultPath, headers, body, timeoutMs: TIMEOUT_MS };
  return fetchViaGateway(requests, { workspace, connection, purpose: PURPOSE, ...request });
}

function outcomeOf({ status, headers, body }: Reply, spec: ExportDocument, count: number): Outcome {
  const text = Buffer.from(body).toString();
  if (status < 300) {
    const partial = formatOf(spec).rejectedIn(text);
    const rejected = Math.min(partial?.count ?? 0, count);
    const detail = `connection ${spec.connection} rejected ${rejected} of ${count} records${quoted(partial?.why ?? "")}`;
    return { kind: "accepted", rejected, detail };
  }
  const answered = `connection ${spec.connection} answered ${status}${quoted(text)}`;
  if (REFUSALS.includes(status)) return { kind: "refused", detail: answered };
  // OTLP would have the records dropped after any other status. But a wrong key or path is no fault of theirs.
  const detail = PASSING.includes(status)
    ? answered
    : `${answered}; check its url and credential, and the export's path`;
  const askedMs = retryAfterMs(retryAfterIn(headers).retryAfter);
  return { kind: "failed", detail, waitMs: askedMs && Math.min(askedMs, MAX_RETRY_AFTER_MS) };
}

function quoted(text: string): string {
  const words = text.slice(0, MAX_QUOTED_LENGTH).replace(/\s+/g, " ").trim();
  return words && ` (${words})`;
}
