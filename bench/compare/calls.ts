import { PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { describeFailures, type Load, runLoad } from "../load.ts";
import { HEADERS } from "../pcx.ts";

export interface CallRate {
  readonly perSecond: number;
  readonly p50: number;
  readonly p99: number;
}

/** Keeps this many calls open for this long. */
export type Caller = (atOnce: number, seconds: number) => Promise<CallRate>;

/** Through a host's API, with autocannon. */
export function throughHost(admin: string, tool: string, input: object): Caller {
  return throughHttp(tool, {
    url: `${admin}/api/v1/tools/${tool}`,
    method: "POST",
    headers: { ...HEADERS, "content-type": "application/json" },
    body: JSON.stringify(input),
  });
}

export function throughHttp(name: string, request: Omit<Load, "connections" | "seconds">): Caller {
  return async (connections, seconds) => {
    const measured = await runLoad({ ...request, connections, seconds });
    const failures = describeFailures(measured);
    if (failures || !measured.latencyMs)
      throw new PcxError(
        "upstream_failed",
        `${name} failed under load (${failures || "no reply"}), so it has no figure`,
      );
    return { perSecond: measured.perSecond, ...measured.latencyMs };
  };
}

export function throughFunction(call: () => Promise<unknown>): Caller {
  return async (atOnce, seconds) => {
    const startedAt = performance.now();
    const times: number[] = [];
    const keepCalling = async (): Promise<void> => {
      for (let sentAt = performance.now(); sentAt < startedAt + seconds * SECOND; sentAt = performance.now()) {
        await call();
        times.push(performance.now() - sentAt);
      }
    };
    await Promise.all(Array.from({ length: atOnce }, keepCalling));
    const perSecond = (times.length * SECOND) / (performance.now() - startedAt);
    times.sort((a, b) => a - b);
    const at = (share: number): number => times[Math.floor(times.length * share)] as number;
    return { perSecond, p50: at(0.5), p99: at(0.99) };
  };
}
