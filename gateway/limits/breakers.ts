import type { ConnectionDocument } from "../../proto/config/documents.ts";
import type { FailureCode } from "../../proto/failure.ts";
import { isServerError } from "../../proto/telemetry/grpc.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import { parseDuration, SECOND } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import type { ConnectionWarnings } from "../telemetry/warnings.ts";

export const DEFAULT_FAILURES = 5;
export const DEFAULT_PAUSE_MS = 10 * SECOND;
/** The `rule` of a request that needed HTTP/2, and met an upstream that does not speak it. */
export const NEEDS_HTTP2 = "http2";
const UPSTREAMS_FAULT: ReadonlySet<FailureCode> = new Set([
  "dns_failed",
  "connect_failed",
  "tls_failed",
  "upstream_failed",
  "outcome_unknown",
  "unavailable",
  "timeout",
]);

interface Circuit {
  readonly maxFailures: number;
  readonly pauseMs: number;
  /** In a row. At `maxFailures`, the circuit is open. */
  failures: number;
  last: string;
  nextTrialAt: number;
  trial?: TrafficRecord | undefined;
}

/** A request, as a breaker follows it. Its record says how it went. */
interface Watched {
  readonly record: TrafficRecord;
  onFinish(listener: () => void): void;
}

/** Stops sending to an upstream that keeps failing, and lets one request try after each pause. */
export class Breakers {
  readonly #warnings: ConnectionWarnings;
  readonly #circuits = new WeakMap<ConnectionDocument, Circuit>();

  constructor(warnings: ConnectionWarnings) {
    this.#warnings = warnings;
  }

  /** Why no request may leave now. */
  whyOpen(connection: ConnectionDocument): Fault | undefined {
    const circuit = this.#circuitOf(connection);
    // A trial that is answered with a long stream has passed, and need not end first.
    const { trial } = circuit;
    if (trial?.headersMs !== undefined && trial.status < 500 && !trial.code) this.#judge(connection, trial);
    const waitMs = circuit.nextTrialAt - Date.now();
    if (circuit.failures < circuit.maxFailures || waitMs <= 0) return undefined;
    const detail = `${describe(connection, circuit)}; nothing was sent`;
    return { code: "unavailable", rule: "breaker", retryAfterSeconds: Math.ceil(waitMs / SECOND), detail };
  }

  /** Notes how a request ends. While the circuit is open, that request is its trial. */
  watch(connection: ConnectionDocument, request: Watched): undefined {
    const circuit = this.#circuitOf(connection);
    const isOpen = circuit.failures >= circuit.maxFailures;
    circuit.trial = isOpen ? request.record : undefined;
    if (isOpen) circuit.nextTrialAt = Date.now() + circuit.pauseMs;
    request.onFinish(() => this.#judge(connection, request.record));
  }

  #judge(connection: ConnectionDocument, { code, rule, status, grpcStatus, method }: TrafficRecord): void {
    // One caller's gRPC call to an API that has none says nothing of that API's health.
    if (rule === NEEDS_HTTP2 && !connection.http2) return;
    const circuit = this.#circuitOf(connection);
    // A mail server's 5xx is about one mail.
    if (code ? UPSTREAMS_FAULT.has(code) : (status >= 500 && method !== "SMTP") || isServerError(grpcStatus)) {
      circuit.last = code ?? `status ${grpcStatus ?? status}`;
      circuit.nextTrialAt = Date.now() + circuit.pauseMs;
      if (++circuit.failures >= circuit.maxFailures)
        this.#warnings.set(connection, "breaker", describe(connection, circuit));
    } else if (!code) {
      if (circuit.failures >= circuit.maxFailures) this.#warnings.set(connection, "breaker", undefined);
      circuit.failures = 0;
    }
  }

  #circuitOf(connection: ConnectionDocument): Circuit {
    let circuit = this.#circuits.get(connection);
    if (!circuit) {
      const { failures: maxFailures = DEFAULT_FAILURES, pause = "" } = connection.breaker ?? {};
      const pauseMs = parseDuration(pause) ?? DEFAULT_PAUSE_MS;
      circuit = { maxFailures, pauseMs, failures: 0, last: "", nextTrialAt: 0 };
      this.#circuits.set(connection, circuit);
    }
    return circuit;
  }
}

function describe({ name }: ConnectionDocument, { last }: Circuit): string {
  return `the circuit of connection ${name} is open: it keeps failing, last with ${last}`;
}
