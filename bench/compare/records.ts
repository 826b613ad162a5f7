import { randomBytes, randomInt } from "node:crypto";
import { Intake } from "../../mesh/outbox/intake.ts";
import type { EncodedRecords } from "../../mesh/outbox/spool.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";

const CALLERS = 50;
const CONNECTIONS = 9;

/** About 450 bytes, and as varied as real traffic, so that it compresses no better. */
export function trafficRecord(): TrafficRecord {
  const caller = randomInt(CALLERS);
  const headersMs = randomInt(5000) / 10;
  return {
    requestId: randomBytes(16).toString("hex"),
    at: new Date().toISOString(),
    gateway: "gateway-1",
    workspace: "default",
    caller: `app-${caller}`,
    tokenId: `tok_${(caller * 7919e6).toString(16)}`,
    client: `10.1.2.${caller}`,
    connection: `api-${caller % CONNECTIONS}`,
    method: "GET",
    host: `api-${caller % CONNECTIONS}.example.com`,
    port: 443,
    path: `/v1/orders/${randomInt(1e6)}?expand`,
    address: `198.51.100.${caller % CONNECTIONS}`,
    verdict: "allowed",
    rule: "GET /v1/orders/*",
    status: 200,
    requestBytes: 0,
    replyBytes: randomInt(4000),
    headersMs,
    totalMs: (10 * headersMs + randomInt(20)) / 10,
  };
}

/** As an outbox would pack them. They must fit one batch. */
export function packed(records: readonly TrafficRecord[]): EncodedRecords {
  const intake = new Intake();
  for (const record of records) intake.add(record);
  return intake.take()[0] as EncodedRecords;
}
