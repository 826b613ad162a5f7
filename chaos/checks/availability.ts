/** The fleet kept working. */
import { SECOND } from "../../proto/units.ts";
import type { Attempt, History } from "../history.ts";
import { type Verdict, verdict } from "./verdict.ts";

/** Pings find a silent process within 4.5 s, and a round begins every half second. */
const CALLS_RESUME_WITHIN_MS = 6 * SECOND;
/** NATS may take 9 s to begin an election. */
const WRITES_RESUME_WITHIN_MS = 10 * SECOND;
const SERVE_AGAIN_WITHIN_MS = 5 * SECOND;
/** A gateway with no descriptor may answer 503 or close a new socket. It may not hang, or give a wrong answer. */
const TURNED_AWAY = /^status 503|^UNAVAILABLE|^no reply|ECONNRESET|EPIPE|other side closed|^Proxy Connection failed/;

export function seconds(ms: number): string {
  return Number.isFinite(ms) ? `${(ms / SECOND).toFixed(1)} s` : "never";
}

/** Those that no fault of their own gateway excuses. */
export function failuresIn(attempts: readonly Attempt[], history: History): string[] {
  return attempts.flatMap((attempt) => {
    const { gateway, failure, from } = attempt;
    if (failure === undefined || history.was(gateway, "down", attempt)) return [];
    if (history.was(gateway, "starved", attempt) && TURNED_AWAY.test(failure)) return [];
    return `${gateway} at ${new Date(from).toISOString()}: ${failure}`;
  });
}

/** Whatever else is lost, and even when it is cut off or its disk is full. */
export function gatewaysServed(history: History): Verdict {
  return verdict(
    "no request failed at a gateway that was running",
    { requests: history.served },
    failuresIn(history.failedRequests, history),
  );
}

export function tunnelsServed(history: History): Verdict {
  const { tunnels } = history.attempts;
  const counts = { tunnels: tunnels.filter(({ failure }) => !failure).length };
  return verdict("each intercepted tunnel got the key and its own replies", counts, failuresIn(tunnels, history));
}

/** One that loses its gateway must say so. */
export function streamsWhole(history: History): Verdict {
  const { streams } = history.attempts;
  const counts = { streams: streams.filter(({ failure }) => !failure).length };
  const misled = streams.filter(({ failure }) => failure?.startsWith("OK"));
  const others = streams.filter((stream) => !misled.includes(stream));
  return verdict("each gRPC stream came whole and in order", counts, [
    ...misled.map(({ gateway, failure }) => `a stream through ${gateway} ended with ${failure}`),
    ...failuresIn(others, history),
  ]);
}

export function pausesOvercome({ pauses }: History): Verdict {
  return verdict(
    `a gateway serves its load within ${SERVE_AGAIN_WITHIN_MS / SECOND} s of a pause`,
    { "requests around a pause": pauses.reduce((sum, { requests }) => sum + requests, 0) },
    pauses.flatMap(({ gateway, servedAgainMs }) =>
      servedAgainMs > SERVE_AGAIN_WITHIN_MS ? `${gateway}: ${seconds(servedAgainMs)}` : [],
    ),
  );
}

/** Of the rounds that met no other fault. One that began earlier may have been lost as the fleet recovered from the last. */
export function slownessBorne({ rounds, machineFaults }: History): Verdict {
  const slowed = rounds.filter(({ from, to }) => {
    const met = machineFaults.filter((fault) => fault.from <= to && from <= fault.to);
    return met.length > 0 && met.every((fault) => fault.state === "slow" && fault.from <= from);
  });
  return verdict(
    "no tool call failed on a slow network",
    { rounds: slowed.length },
    slowed.flatMap(({ host, failure }) => (failure === undefined ? [] : `through ${host}: ${failure}`)),
  );
}

export function callsResumed(history: History): Verdict {
  return resumed(history, "tool calls that write nothing", "resumedMs", CALLS_RESUME_WITHIN_MS);
}

export function writesResumed(history: History): Verdict {
  return resumed(history, "tool calls that write", "writesResumedMs", WRITES_RESUME_WITHIN_MS);
}

function resumed(
  { recoveries }: History,
  what: string,
  time: "resumedMs" | "writesResumedMs",
  limitMs: number,
): Verdict {
  const losses = recoveries.filter(({ isOneLoss }) => isOneLoss);
  return verdict(
    `${what} resume within ${limitMs / SECOND} s of losing one process`,
    { losses: losses.length },
    losses.flatMap(({ faults, [time]: ms = Infinity }) => (ms > limitMs ? `after ${faults}: ${seconds(ms)}` : [])),
  );
}

export function fleetRecovered({ recoveries }: History, mishaps: readonly string[]): Verdict {
  const repairs = recoveries.filter(({ wholeMs }) => wholeMs !== undefined);
  return verdict("the fleet became whole after each repair, and nothing crashed", { repairs: repairs.length }, [
    ...repairs.filter(({ wholeMs }) => wholeMs === Infinity).map(({ faults }) => `not after ${faults}`),
    ...mishaps,
  ]);
}
