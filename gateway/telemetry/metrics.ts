import { Counter, Gauge, Histogram, type Registry } from "prom-client";
import type { TrafficRecord } from "../../proto/traffic.ts";
import { SECOND } from "../../proto/units.ts";
import type { ActivityMeter } from "./activity.ts";

interface Tally {
  readonly verdict: string;
  /** Its first digit. */
  readonly status: number;
  readonly code: string;
  requests: number;
}

export class GatewayMetrics {
  /** Requests since the start, by known callers. */
  total = 0;
  readonly #activity: ActivityMeter;
  readonly #unidentified: Counter;
  readonly #latency: Histogram;
  // prom-client sorts and checks labels on every call, so requests are summed here, by workspace and connection, and
  // handed over at each scrape.
  readonly #tallies = new Map<string, Map<string, Tally[]>>();
  readonly #bytes = { request: 0, reply: 0 };

  constructor(registry: Registry, activity: ActivityMeter, openRequests: () => number) {
    this.#activity = activity;
    const registers = [registry];
    const requests: Counter = new Counter({
      name: "pcx_gateway_requests_total",
      help: "Requests by known callers. code is set when pcx, not the upstream, ended the request.",
      labelNames: ["workspace", "connection", "verdict", "status", "code"],
      registers,
      collect: () => {
        for (const [workspace, byConnection] of this.#tallies) {
          for (const [connection, tallies] of byConnection) {
            for (const { verdict, status, code, requests: count } of tallies) {
              requests.inc({ workspace, connection, verdict, status: `${status}xx`, code }, count);
            }
          }
        }
        this.#tallies.clear();
      },
    });
    const bytes: Counter = new Counter({
      name: "pcx_gateway_body_bytes_total",
      help: "Body and tunnel bytes of finished requests.",
      labelNames: ["direction"],
      registers,
      collect: () => {
        for (const direction of ["request", "reply"] as const) {
          bytes.inc({ direction }, this.#bytes[direction]);
          this.#bytes[direction] = 0;
        }
      },
    });
    const open: Gauge = new Gauge({
      name: "pcx_gateway_open_requests",
      help: "Requests, streams and tunnels that are open.",
      registers,
      collect: () => open.set(openRequests()),
    });
    this.#unidentified = new Counter({
      name: "pcx_gateway_unidentified_requests_total",
      help: "Requests refused before a caller was known: bad tokens, malformed requests and overload. None is logged.",
      labelNames: ["code"],
      registers,
    });
    this.#latency = new Histogram({
      name: "pcx_gateway_reply_headers_seconds",
      help: "From a request's arrival to its reply's headers.",
      buckets: [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120],
      registers,
    });
  }

  count(record: TrafficRecord): void {
    this.total++;
    this.#activity.count(record);
    this.#bytes.request += record.requestBytes;
    this.#bytes.reply += record.replyBytes;
    if (record.headersMs !== undefined) this.#latency.observe(record.headersMs / SECOND);

    // A caller can make up connection names without end; only one that led to a host is a label.
    const connection = record.host === undefined ? "" : (record.connection ?? "");
    const { workspace, verdict, code = "" } = record;
    const status = Math.trunc(record.status / 100);
    const byConnection = this.#tallies.get(workspace) ?? new Map<string, Tally[]>();
    const tallies = byConnection.get(connection) ?? [];
    const tally = tallies.find((some) => some.status === status && some.verdict === verdict && some.code === code);
    if (tally) tally.requests++;
    else
      this.#tallies.set(workspace, byConnection.set(connection, [...tallies, { verdict, status, code, requests: 1 }]));
  }

  countUnidentified(code: string): void {
    this.#unidentified.inc({ code });
  }
}
