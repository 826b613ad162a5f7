import { Counter, Gauge, type Metric, type Registry } from "prom-client";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import { SECOND } from "../../proto/units.ts";
import type { ActivityMeter } from "./activity.ts";

const LATENCY_BOUNDS_MS = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 120_000, Infinity];

export interface Gauges {
  openRequests(): number;
  openSockets(): number;
  interceptedTunnels(): number;
  readonly maxSockets: number;
  heldBytes(): number;
  heldRequests(): number;
}

interface Count {
  readonly verdict: string;
  /** Its first digit. */
  readonly status: number;
  readonly code: string;
  requests: number;
}

/** prom-client sorts and checks labels on every call, so requests are summed here and handed over at each scrape. */
export class GatewayMetrics {
  /** Requests since the start, by known callers. */
  total = 0;
  readonly #activity: ActivityMeter;
  /** By workspace and connection. */
  readonly #counts = new Map<string, Map<string, Count[]>>();
  readonly #unidentified = new Map<string, number>();
  readonly #interceptions = { opened: 0, failed: 0 };
  readonly #grpcCalls: Counter;
  readonly #jwtChecks: Counter;
  readonly #confirmed: Counter;
  readonly #bytes = { request: 0, reply: 0 };
  readonly #latency = { counts: LATENCY_BOUNDS_MS.map(() => 0), sumMs: 0 };

  constructor(registry: Registry, activity: ActivityMeter, gauges: Gauges) {
    this.#activity = activity;
    const registers = [registry];
    const counter = (name: string, help: string, labelNames: string[], collect: (metric: Counter) => void): void => {
      const metric: Counter = new Counter({ name, help, labelNames, registers, collect: () => collect(metric) });
    };
    const gauge = (name: string, help: string, read: () => number): void => {
      const metric: Gauge = new Gauge({ name, help, registers, collect: () => metric.set(read()) });
    };

    counter(
      "pcx_gateway_requests_total",
      "Requests by known callers. code is set when pcx, not the upstream, ended the request.",
      ["workspace", "connection", "verdict", "status", "code"],
      (metric) => this.#handOverCounts(metric),
    );
    counter("pcx_gateway_body_bytes_total", "Body and tunnel bytes of finished requests.", ["direction"], (metric) => {
      for (const direction of ["request", "reply"] as const) {
        metric.inc({ direction }, this.#bytes[direction]);
        this.#bytes[direction] = 0;
      }
    });
    counter(
      "pcx_gateway_unidentified_requests_total",
      "Requests refused before a caller was known: bad tokens, malformed requests and overload.",
      ["code"],
      (metric) => {
        for (const [code, requests] of this.#unidentified) metric.inc({ code }, requests);
        this.#unidentified.clear();
      },
    );
    counter(
      "pcx_gateway_intercepted_tunnels_total",
      "Tunnels that were intercepted. One fails in its TLS handshake, most often because the client lacks the CA.",
      ["outcome"],
      (metric) => {
        for (const outcome of ["opened", "failed"] as const) {
          metric.inc({ outcome }, this.#interceptions[outcome]);
          this.#interceptions[outcome] = 0;
        }
      },
    );
    gauge("pcx_gateway_open_intercepted_tunnels", "Intercepted tunnels that are open.", gauges.interceptedTunnels);
    this.#grpcCalls = new Counter({
      name: "pcx_gateway_grpc_calls_total",
      help: "gRPC calls by known callers, by the status that they ended with.",
      labelNames: ["workspace", "connection", "status"],
      registers,
    });
    this.#jwtChecks = new Counter({
      name: "pcx_gateway_jwt_checks_total",
      help: "Requests whose JWT was not among those verified earlier. code is ok, or the refusal's.",
      labelNames: ["code"],
      registers,
    });
    gauge("pcx_gateway_held_requests", "Requests that are held until a person answers.", gauges.heldRequests);
    this.#confirmed = new Counter({
      name: "pcx_gateway_confirmed_requests_total",
      help: "Requests that went ahead on a person's yes.",
      registers,
    });
    gauge("pcx_gateway_open_requests", "Requests, streams and tunnels that are open.", gauges.openRequests);
    gauge("pcx_gateway_open_sockets", "Callers' and upstreams' sockets that are open.", gauges.openSockets);
    gauge("pcx_gateway_max_sockets", "The sockets that the limit on descriptors allows.", () => gauges.maxSockets);
    gauge("pcx_gateway_held_body_bytes", "The memory that is counted for bodies held whole.", gauges.heldBytes);
    registry.registerMetric(this.#latencyHistogram());
  }

  count(record: TrafficRecord): void {
    this.total++;
    this.#activity.count(record);
    this.#bytes.request += record.requestBytes;
    this.#bytes.reply += record.replyBytes;
    if (record.headersMs !== undefined) this.#observeLatency(record.headersMs);

    // A caller can make up connection names without end; only one that led to a host is a label.
    const connection = record.host === undefined ? "" : (record.connection ?? "");
    const { workspace, verdict, code = "" } = record;
    if (record.grpcStatus) this.#grpcCalls.inc({ workspace, connection, status: record.grpcStatus });
    const status = Math.trunc(record.status / 100);
    const byConnection = this.#counts.get(workspace) ?? new Map<string, Count[]>();
    const counts = byConnection.get(connection) ?? [];
    const count = counts.find((some) => some.status === status && some.verdict === verdict && some.code === code);
    if (count) count.requests++;
    else this.#counts.set(workspace, byConnection.set(connection, [...counts, { verdict, status, code, requests: 1 }]));
  }

  countUnidentified(code: string): void {
    this.#unidentified.set(code, (this.#unidentified.get(code) ?? 0) + 1);
  }

  countJwtCheck(code: string): void {
    this.#jwtChecks.inc({ code });
  }

  countConfirmed(): void {
    this.#confirmed.inc();
  }

  countInterception(opened: boolean): void {
    this.#interceptions[opened ? "opened" : "failed"]++;
  }

  #handOverCounts(metric: Counter): void {
    for (const [workspace, byConnection] of this.#counts) {
      for (const [connection, counts] of byConnection) {
        for (const { verdict, status, code, requests } of counts)
          metric.inc({ workspace, connection, verdict, status: `${status}xx`, code }, requests);
      }
    }
    this.#counts.clear();
  }

  #observeLatency(ms: number): void {
    const { counts } = this.#latency;
    let bucket = 0;
    while (ms > (LATENCY_BOUNDS_MS[bucket] as number)) bucket++;
    counts[bucket] = (counts[bucket] as number) + 1;
    this.#latency.sumMs += ms;
  }

  /** prom-client's own histogram takes only single observations. */
  #latencyHistogram(): Metric {
    const name = "pcx_gateway_reply_headers_seconds";
    const about = {
      name,
      help: "From a request's arrival to its reply's headers.",
      type: "histogram",
      aggregator: "sum",
    };
    const get = async (): Promise<object> => {
      let total = 0;
      const buckets = this.#latency.counts.map((count, bucket) => {
        const boundMs = LATENCY_BOUNDS_MS[bucket] as number;
        total += count;
        return {
          metricName: `${name}_bucket`,
          labels: { le: boundMs < Infinity ? boundMs / SECOND : "+Inf" },
          value: total,
        };
      });
      const sum = { metricName: `${name}_sum`, labels: {}, value: this.#latency.sumMs / SECOND };
      return { ...about, values: [...buckets, sum, { metricName: `${name}_count`, labels: {}, value: total }] };
    };
    return { ...about, get, reset() {} } as unknown as Metric;
  }
}
