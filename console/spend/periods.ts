/** The spans of days that spend is summed over. Days are in UTC, as the sums and budgets are. */
import { DAY } from "../../proto/units.ts";

export interface Period {
  readonly label: string;
  readonly since: string;
  readonly until: string;
}

const PAST_MONTHS = 12;
const monthName = new Intl.DateTimeFormat("en", { month: "long", year: "numeric", timeZone: "UTC" });

function dayOf(ms: number): string {
  return new Date(ms).toISOString().slice(0, "2027-01-31".length);
}

/** By their names in the URL, where "" is the default. */
export function periodsAt(now: Date): Record<string, Period> {
  const until = dayOf(now.getTime());
  const lastDays = (count: number, label = `Last ${count} days`): Period => ({
    label,
    since: dayOf(now.getTime() - (count - 1) * DAY),
    until,
  });
  const monthStart = (back: number): number => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back);
  const months = Array.from({ length: PAST_MONTHS + 1 }, (_, back): [string, Period] => {
    const since = dayOf(monthStart(back));
    const label = monthName.format(monthStart(back));
    return [since.slice(0, -3), { label, since, until: back === 0 ? until : dayOf(monthStart(back - 1) - DAY) }];
  });
  const recent = { today: lastDays(1, "Today"), "7d": lastDays(7), "": lastDays(30), "365d": lastDays(365) };
  return { ...recent, ...Object.fromEntries(months) };
}

export function daysIn({ since, until }: Period): string[] {
  const first = Date.parse(since);
  return Array.from({ length: (Date.parse(until) - first) / DAY + 1 }, (_, index) => dayOf(first + index * DAY));
}
