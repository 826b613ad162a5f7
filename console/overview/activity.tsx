import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { Activity, ActivityRange, Figures } from "../../proto/telemetry/activity.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { formatCount, formatDollars, formatMs } from "../ui/format.ts";
import { Loaded } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { Chart, type ChartStyle } from "./chart.tsx";

interface Metric extends ChartStyle {
  readonly title: string;
  /** The page that lists the records behind the chart. */
  readonly to: string;
  plotted(figures: Figures, spanMs: number): number | null;
  headline(figures: Figures): string;
  aside?(figures: Figures): string | undefined;
}

/** How often a gateway reports. */
const REPORT_MS = SECOND;

const whole = (count: number): string => (Number.isInteger(count) ? formatCount(count) : "");

const METRICS: Metric[] = [
  {
    title: "Requests",
    to: "/traffic",
    colour: "accent",
    shape: "area",
    height: 150,
    format: (rate) => `${formatCount(rate)}/s`,
    plotted: ({ requests }, spanMs) => (requests * SECOND) / spanMs,
    headline: ({ requests }) => formatCount(requests),
  },
  {
    title: "Errors",
    to: "/traffic?status=5xx",
    colour: "bad",
    shape: "bars",
    height: 100,
    format: whole,
    plotted: ({ errors }) => errors,
    headline: ({ errors }) => formatCount(errors),
    aside: ({ errors, requests }) => (errors ? `${formatCount((100 * errors) / requests)}%` : undefined),
  },
  {
    title: "Refusals",
    to: "/traffic?tab=refusals",
    colour: "warn",
    shape: "bars",
    height: 100,
    format: whole,
    plotted: ({ refusals, limited }) => refusals + limited,
    headline: ({ refusals, limited }) => formatCount(refusals + limited),
    aside: ({ limited }) => (limited ? `${formatCount(limited)} by a limit` : undefined),
  },
  {
    title: "Latency, p95",
    to: "/traffic",
    colour: "accent",
    shape: "line",
    height: 100,
    format: formatMs,
    plotted: ({ p95Ms }) => p95Ms,
    headline: ({ p95Ms }) => (p95Ms === null ? "–" : formatMs(p95Ms)),
    aside: ({ p50Ms }) => (p50Ms === null ? undefined : `p50 ${formatMs(p50Ms)}`),
  },
  {
    title: "Model spend",
    to: "/spend",
    colour: "good",
    shape: "bars",
    height: 100,
    format: formatDollars,
    plotted: ({ cost }) => cost,
    headline: ({ cost }) => formatDollars(cost),
  },
];

export function ActivityCharts({ range }: { range: ActivityRange }): ReactNode {
  const activity = useRead(["activity", range], () => api.activity({ range }), { everyMs: 3 * SECOND });
  return (
    <Loaded from={activity}>
      {(data) => (
        <div className="tiles">
          {METRICS.map((metric) => (
            <Tile key={metric.title} metric={metric} activity={data} />
          ))}
        </div>
      )}
    </Loaded>
  );
}

/** A chart under its total, or under the value of the bucket that the pointer is on. */
function Tile({ metric, activity }: { metric: Metric; activity: Activity }): ReactNode {
  const { buckets, total, stepMs, filledMs } = activity;
  const [index, setIndex] = useState<number>();
  const pointed = index === undefined ? undefined : buckets[index];
  // The last bucket is still filling, so its rate is over the time that gateways have reported on.
  const reportedMs = Math.max(REPORT_MS, filledMs - REPORT_MS / 2);
  const isUnreported = filledMs < 2 * REPORT_MS && buckets.at(-1)?.requests === 0;
  const shown = isUnreported && metric.shape === "area" ? buckets.slice(0, -1) : buckets;
  const spanOf = (at: number): number => (at === buckets.length - 1 ? reportedMs : stepMs);
  return (
    <div className="card tile">
      <h2>
        <Link to={metric.to}>{metric.title}</Link>
        {pointed && <Time at={pointed.at} as="clock" />}
      </h2>
      <p>
        <strong>{metric.headline(pointed ?? total)}</strong> <small>{metric.aside?.(pointed ?? total)}</small>
      </p>
      <Chart
        style={metric}
        label={`${metric.title} over time`}
        seconds={shown.map(({ at }) => Date.parse(at) / SECOND)}
        values={shown.map((bucket, at) => metric.plotted(bucket, spanOf(at)))}
        onPoint={setIndex}
      />
    </div>
  );
}
