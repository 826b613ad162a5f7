/** The gateway's listener in the test's own process, with the test in the pipeline's place. */
import { pino } from "pino";
import { TrustedProxies } from "../access/trusted-proxies.ts";
import type { CallerDownstream } from "../gateway/http/reply.ts";
import type { CallerRequest } from "../gateway/http/request.ts";
import { SocketBudget } from "../gateway/limits/socket-budget.ts";
import { Listener } from "../gateway/listener/listener.ts";
import type { GatewayMetrics } from "../gateway/telemetry/metrics.ts";
import type { ListenerTls, Settings } from "../proto/config/settings.ts";
import { atEnd } from "./lifetime.ts";

export interface TestListener {
  readonly port: number;
  readonly url: string;
  readonly sockets: SocketBudget;
  /** The code of each request that it refused by itself. */
  readonly turnedAway: string[];
  drain(): Promise<void>;
}

export async function startListener(
  serve: (request: CallerRequest, downstream: CallerDownstream) => void,
  descriptors = 10_000,
  { tls, ...settings }: { tls?: ListenerTls } & Pick<Settings, "trustedProxies" | "proxyProtocol"> = {},
): Promise<TestListener> {
  const sockets = new SocketBudget(descriptors);
  const turnedAway: string[] = [];
  const log = pino({ enabled: false });
  const listener = new Listener({
    pipeline: { serve, namesConnection: () => false },
    metrics: { countUnidentified: (code: string) => void turnedAway.push(code) } as GatewayMetrics,
    sockets,
    log,
    tls,
    proxies: new TrustedProxies(settings, log),
    // A busy machine must not make it shed a test's requests.
    maxWaitMs: () => Infinity,
    whyNotReady: () => undefined,
  });
  const { port } = await listener.listen({ host: "127.0.0.1", port: 0 });
  atEnd(() => {
    void listener.drain();
    listener.closeSockets();
  });
  return { port, url: `http://127.0.0.1:${port}`, sockets, turnedAway, drain: () => listener.drain() };
}

export function answer(downstream: CallerDownstream, text: string): void {
  const body = Buffer.from(text, "latin1");
  downstream.head({ status: 200, statusText: "OK", headers: [], length: String(body.length), hasBody: true });
  downstream.write(body);
  downstream.end([]);
}
