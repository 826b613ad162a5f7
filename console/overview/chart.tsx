import "uplot/dist/uPlot.min.css";
import { type ReactNode, useEffect, useRef } from "react";
import uPlot from "uplot";

export interface ChartStyle {
  /** The name of a colour in tokens.css. */
  readonly colour: string;
  readonly shape: "area" | "line" | "bars";
  readonly height: number;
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

/** A canvas cannot use CSS variables, so each one is looked up at draw time. */
function cssVariable(name: string, alpha = ""): () => string {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`) + alpha;
}

function optionsOf({ colour, shape, height, format }: ChartStyle, onPoint: ChartProps["onPoint"]): uPlot.Options {
  const axis = { stroke: cssVariable("muted"), font: `11px ${cssVariable("sans")()}`, ticks: { show: false } };
  const drawn = {
    area: { width: 1.5, fill: cssVariable(colour, "1f") },
    line: { width: 1.5, spanGaps: true, points: { show: true, size: 3, fill: cssVariable(colour) } },
    bars: { width: 0, fill: cssVariable(colour, "73"), paths: uPlot.paths.bars?.({ size: [0.75] }) },
  };
  return {
    width: 0,
    height,
    padding: [8, 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: { y: { range: (_, __, max) => [0, max * 1.1 || 1] } },
    axes: [
      {
        ...axis,
        size: 22,
        space: 64,
        grid: { show: false },
        incrs: TICK_SECONDS,
        values: (_, ticks) => ticks.map((at) => clock.format(at * 1000)),
      },
      { ...axis, size: 52, grid: { stroke: cssVariable("line"), width: 1 }, values: (_, ticks) => ticks.map(format) },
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
  return <div ref={box} className="chart" style={{ height: style.height }} role="img" aria-label={label} />;
}
