import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { Activity, ActivityRange, Figures } from "../../proto/telemetry/activity.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { formatCount, formatDollars, formatMs } from "../ui/format.ts";
import { Loaded } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { Chart, type Look } from "./chart.tsx";

interface Measure extends Look {
  readonly title: string;
  /** The records behind it. */
  readonly to: string;
  plotted(figures: Figures, stepMs: number): number | null;
  headline(figures: Figures): string;
  aside?(figures: Figures): string | undefined;
}

const whole = (count: number): string => (Number.isInteger(count) ? formatCount(count) : "");

const MEASURES: Measure[] = [
  {
    title: "Requests",
    to: "/traffic",
    colour: "accent",
    shape: "area",
    height: 150,
    format: (rate) => `${formatCount(rate)}/s`,
    plotted: ({ requests }, stepMs) => (requests * SECOND) / stepMs,
    headline: ({ requests }) => formatCount(requests),
    aside: ({ limited }) => (limited ? `${formatCount(limited)} turned away by a limit` : undefined),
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
    plotted: ({ refusals }) => refusals,
    headline: ({ refusals }) => formatCount(refusals),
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
    to: "/traffic?tab=models",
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
          {MEASURES.map((measure) => (
            <Tile key={measure.title} measure={measure} activity={data} />
          ))}
        </div>
      )}
    </Loaded>
  );
}

/** The whole span's figure, or that of the moment under the pointer. */
function Tile({ measure, activity: { buckets, total, stepMs } }: { measure: Measure; activity: Activity }): ReactNode {
  const [index, setIndex] = useState<number>();
  const pointed = index === undefined ? undefined : buckets[index];
  // The last bucket is still filling, so as a rate it would always look like a fall.
  const shown = measure.shape === "area" ? buckets.slice(0, -1) : buckets;
  return (
    <div className="card tile">
      <h2>
        <Link to={measure.to}>{measure.title}</Link>
        {pointed && <Time at={pointed.at} as="clock" />}
      </h2>
      <p>
        <strong>{measure.headline(pointed ?? total)}</strong> <small>{measure.aside?.(pointed ?? total)}</small>
      </p>
      <Chart
        look={measure}
        label={`${measure.title} over time`}
        seconds={shown.map(({ at }) => Date.parse(at) / SECOND)}
        values={shown.map((bucket) => measure.plotted(bucket, stepMs))}
        onPoint={setIndex}
      />
    </div>
  );
}
