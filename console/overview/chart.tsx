import "uplot/dist/uPlot.min.css";
import { type ReactNode, useEffect, useRef } from "react";
import uPlot from "uplot";
import { DAY, SECOND } from "../../proto/units.ts";

export interface ChartStyle {
  /** The name of a colour in tokens.css. */
  readonly colour: string;
  readonly shape: "area" | "line" | "bars";
  readonly height: number;
  /** Default: times of day, in the reader's zone. Days are in UTC. */
  readonly ticks?: "days";
  format(value: number): string;
}

interface ChartProps {
  /** Changing it rebuilds the chart. */
  readonly style: ChartStyle;
  /** Describes the chart to a screen reader. */
  readonly label: string;
  readonly seconds: number[];
  readonly values: (number | null)[];
  /** Called with the index of the point under the pointer. */
  onPoint(index: number | undefined): void;
}

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const TICK_SECONDS = [60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200];
const date = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const DAY_SECONDS = DAY / SECOND;
const TICK_DAYS = [1, 2, 7, 14, 28, 56, 112];
const CHARACTER_PX = 6.5;

/** Half a day at each end leaves room for the first and last bars. */
const DAY_SCALE: uPlot.Scale = { time: false, range: (_, min, max) => [min - DAY_SECONDS / 2, max + DAY_SECONDS / 2] };

/** A canvas cannot use CSS variables, so each one is looked up at draw time. */
function cssVariable(name: string, alpha = ""): () => string {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`) + alpha;
}

function optionsOf(
  { colour, shape, height, ticks, format }: ChartStyle,
  onPoint: ChartProps["onPoint"],
): uPlot.Options {
  const axis = { stroke: cssVariable("muted"), font: `11px ${cssVariable("sans")()}`, ticks: { show: false } };
  const drawn = {
    area: { width: 1.5, fill: cssVariable(colour, "1f") },
    line: { width: 1.5, spanGaps: true, points: { show: true, size: 3, fill: cssVariable(colour) } },
    bars: { width: 0, fill: cssVariable(colour, "73"), paths: uPlot.paths.bars?.({ size: [0.75, 64] }) },
  };
  return {
    width: 0,
    height,
    padding: [8, 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: { ...(ticks && { x: DAY_SCALE }), y: { range: (_, __, max) => [0, max * 1.1 || 1] } },
    axes: [
      {
        ...axis,
        size: 22,
        space: 64,
        grid: { show: false },
        incrs: ticks ? TICK_DAYS.map((days) => days * DAY_SECONDS) : TICK_SECONDS,
        values: (_, times) => times.map((at) => (ticks ? date : clock).format(at * SECOND)),
      },
      {
        ...axis,
        size: (_, labels) => Math.max(52, ...(labels ?? []).map(({ length }) => 18 + length * CHARACTER_PX)),
        grid: { stroke: cssVariable("line"), width: 1 },
        values: (_, marks) => marks.map(format),
      },
    ],
    series: [{}, { stroke: cssVariable(colour), points: { show: false }, ...drawn[shape] }],
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
  };
}

export function Chart({ style, label, seconds, values, onPoint }: ChartProps): ReactNode {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(undefined);
  useEffect(() => {
    const element = box.current as HTMLElement;
    const chart = new uPlot({ ...optionsOf(style, onPoint), width: element.clientWidth }, [[], []], element);
    const sizes = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: style.height }));
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    sizes.observe(element);
    scheme.onchange = () => chart.redraw();
    plot.current = chart;
    return () => {
      sizes.disconnect();
      scheme.onchange = null;
      chart.destroy();
    };
  }, [style, onPoint]);
  useEffect(() => plot.current?.setData([seconds, values]));
  const peak = style.format(Math.max(0, ...values.map((value) => value ?? 0)));
  const described = `${label}, at most ${peak}`;
  return <div ref={box} className="chart" style={{ height: style.height }} role="img" aria-label={described} />;
}
