import { type ReactNode, useSyncExternalStore } from "react";
import { DAY, HOUR, MINUTE, SECOND } from "../../proto/units.ts";

const TICK_MS = 10 * SECOND;
const relative = new Intl.RelativeTimeFormat("en");
const exact = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

function onTick(listener: () => void): () => void {
  const timer = setInterval(listener, TICK_MS);
  return () => clearInterval(timer);
}

function fromNow(date: Date): string {
  const ms = date.getTime() - Date.now();
  if (Math.abs(ms) < MINUTE) return ms > 5 * SECOND ? "within a minute" : "just now";
  if (Math.abs(ms) < HOUR) return relative.format(Math.round(ms / MINUTE), "minute");
  if (Math.abs(ms) < DAY) return relative.format(Math.round(ms / HOUR), "hour");
  return relative.format(Math.round(ms / DAY), "day");
}

const FORMATS = {
  relative: fromNow,
  exact: exact.format,
  clock: (date: Date): string =>
    date.toDateString() === new Date().toDateString()
      ? clock.format(date)
      : `${day.format(date)} ${clock.format(date)}`,
};

/** "5 minutes ago", kept current, unless another format is asked for. The exact time shows on hover. */
export function Time({ at, as = "relative" }: { at: string; as?: keyof typeof FORMATS }): ReactNode {
  const date = new Date(at);
  const isTime = !Number.isNaN(date.getTime());
  const text = useSyncExternalStore(onTick, () => (isTime ? FORMATS[as](date) : at));
  return (
    <time dateTime={at} title={isTime ? exact.format(date) : undefined}>
      {text}
    </time>
  );
}
