import { SECOND } from "../proto/units.ts";
import type { Round } from "./history.ts";

/** A call that takes longer counts as failed. */
const SLOW_MS = 2 * SECOND;
const STEADY_MS = 1.5 * SECOND;

/**
 * When tool calls resumed: the end of the first round of an unbroken run of good ones, which reaches to `now` and has
 * lasted a while. Undefined if there is none yet. Rounds are in the order that they began.
 */
export function resumedAt(rounds: readonly Round[], now: number): number | undefined {
  const isBad = ({ from, to, failure }: Round): boolean => failure !== undefined || Math.min(to, now) - from > SLOW_MS;
  const since = rounds.slice(rounds.findLastIndex(isBad) + 1);
  const unended = since.findIndex(({ to }) => to > now);
  const good = unended < 0 ? since : since.slice(0, unended);
  const [first, last] = [good[0], good.at(-1)];
  return first && last && last.from - first.from >= STEADY_MS ? first.to : undefined;
}
