import { createSecureContext, type SecureContextOptions } from "node:tls";
import { Agent, type Dispatcher } from "undici";
import { createGuard, type DnsOptions } from "./guard.ts";
import { parseRange } from "./ranges.ts";

const CONNECT_TIMEOUT_MS = 10_000;

export interface GuardedDispatcherOptions
  extends Pick<
    Agent.Options,
    "connections" | "connectTimeout" | "headersTimeout" | "bodyTimeout" | "keepAliveTimeout"
  > {
  /** Inside ranges that may be reached, such as `10.20.0.0/16`. Metadata addresses never are. */
  readonly private?: readonly string[];
  /** Ranges that are never reached, public or not, whatever `private` says. */
  readonly denyRanges?: readonly string[];
  readonly dns?: DnsOptions;
  readonly tls?: Pick<SecureContextOptions, "ca" | "cert" | "key" | "passphrase" | "minVersion">;
}

/**
 * An undici dispatcher that connects only to public addresses, on every hop of a redirect.
 *
 * @example
 * const dispatcher = guardedDispatcher();
 * await fetch(untrustedUrl, { dispatcher }); // a refusal is a GuardError, in the `cause` of what fetch throws
 */
export function guardedDispatcher(options: GuardedDispatcherOptions = {}): Dispatcher {
  // Named one by one, because other agent options (`factory`, `socketPath`) would go round the guard.
  const { connections, headersTimeout, bodyTimeout, keepAliveTimeout } = options;
  const timeoutMs = options.connectTimeout || CONNECT_TIMEOUT_MS;
  const granted = (options.private ?? []).map(parseRange);
  const guard = createGuard({ dns: options.dns, denyRanges: options.denyRanges });
  const tls = { secureContext: createSecureContext(options.tls), ALPNProtocols: ["http/1.1"] };

  return new Agent({
    connections,
    headersTimeout,
    bodyTimeout,
    keepAliveTimeout,
    // Not `connect.lookup`, which IP literals skip. undici's `servername` follows the Host header, so it is ignored.
    connect({ hostname, protocol, port }, done) {
      const secure = protocol === "https:";
      const target = { host: hostname, port: Number(port || (secure ? 443 : 80)), granted };
      guard.dial(target, { timeoutMs, tls: secure ? tls : undefined }).then(
        (socket) => done(null, socket),
        (error) => done(error, null),
      );
    },
  });
}
