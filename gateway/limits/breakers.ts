import type { FailureCode } from "../../proto/failure.ts";
import type { TrafficRecord } from "../../proto/traffic.ts";
import { parseDuration, SECOND } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Connection } from "../policy/connection.ts";
import type { Troubles } from "../telemetry/warnings.ts";

const DEFAULT_FAILURES = 5;
const DEFAULT_PAUSE_MS = 10 * SECOND;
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
  /** In a row. At the connection's limit, the circuit is open. */
  failures: number;
  last: string;
  nextTrialAt: number;
  trial?: TrafficRecord | undefined;
}

/** Stops sending to an upstream that keeps failing, and lets one request try after each pause. */
export class Breakers {
  readonly #troubles: Troubles;
  readonly #circuits = new WeakMap<Connection, Circuit>();

  constructor(troubles: Troubles) {
    this.#troubles = troubles;
  }

  /** Why the request may not leave. Otherwise, notes how it ends. */
  watch(connection: Connection, exchange: Exchange): Fault | undefined {
    const { name, breaker: { failures: limit = DEFAULT_FAILURES, pause = "" } = {} } = connection.document;
    const pauseMs = parseDuration(pause) ?? DEFAULT_PAUSE_MS;
    const circuit = this.#circuits.get(connection) ?? { failures: 0, last: "", nextTrialAt: 0 };
    this.#circuits.set(connection, circuit);
    const story = (): string =>
      `the circuit of connection ${name} is open: it keeps failing, last with ${circuit.last}`;

    const judge = ({ code, status, method }: TrafficRecord): void => {
      const wasOpen = circuit.failures >= limit;
      // A mail server's 5xx is about one mail.
      if (code ? UPSTREAMS_FAULT.has(code) : status >= 500 && method !== "SMTP") {
        Object.assign(circuit, { last: code ?? `status ${status}`, nextTrialAt: Date.now() + pauseMs });
        if (++circuit.failures >= limit) this.#troubles.set(connection.document, "breaker", story());
      } else if (!code) {
        circuit.failures = 0;
        if (wasOpen) this.#troubles.set(connection.document, "breaker", undefined);
      }
    };

    // A trial that is answered with a long stream has passed, and need not end first.
    const { trial } = circuit;
    if (trial?.headersMs !== undefined && trial.status < 500 && !trial.code) judge(trial);
    if (circuit.failures < limit) circuit.trial = undefined;
    else {
      const waitMs = circuit.nextTrialAt - Date.now();
      const retryAfterSeconds = Math.ceil(waitMs / SECOND);
      if (waitMs > 0)
        return { code: "unavailable", rule: "breaker", retryAfterSeconds, detail: `${story()}; nothing was sent` };
      Object.assign(circuit, { trial: exchange.record, nextTrialAt: Date.now() + pauseMs });
    }
    exchange.onFinish(() => judge(exchange.record));
    return undefined;
  }
}
