import { median, whole } from "./report.ts";

const WIDTH = 640;
const ROW = 28;
const BARS_FROM = 180;
const BARS_WIDTH = 400;
/** Each stands out from both a white and a near-black page, so the chart needs no background. */
const GREY = "#787878";
const BLUE = "#2f7de1";

export interface Bar {
  readonly name: string;
  /** One for each round. */
  readonly values: readonly number[];
}

/** An SVG of medians, least first, each with a line from its lowest to its highest. The first bar given stands out. */
export function barChart(title: string, bars: readonly Bar[]): string {
  const most = Math.max(...bars.flatMap(({ values }) => values));
  const lengthOf = (value: number): number => Math.round((value / most) * BARS_WIDTH);
  const rows = bars
    .toSorted((a, b) => median(a.values) - median(b.values))
    .map((bar, row) => {
      const { name, values } = bar;
      const [low, high] = [lengthOf(Math.min(...values)), lengthOf(Math.max(...values))];
      const look = bar === bars[0] ? `fill="${BLUE}" font-weight="bold"` : `fill="${GREY}"`;
      return `<g transform="translate(${BARS_FROM} ${(row + 1) * ROW + 4})" ${look}>
  <text x="-10" y="14" text-anchor="end">${escaped(name)}</text>
  <rect width="${lengthOf(median(values))}" height="18" rx="2" fill-opacity="0.6"/>
  <rect x="${low}" y="8" width="${high - low}" height="2"/>
  <text x="${high + 8}" y="14">${whole(median(values))}</text>
</g>`;
    });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${(bars.length + 1) * ROW + 4}" role="img" font-family="system-ui, sans-serif" font-size="14">
<title>${escaped(title)}</title>
<text y="16" fill="${GREY}" font-weight="bold">${escaped(title)}</text>
${rows.join("\n")}
</svg>
`;
}

function escaped(text: string): string {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
}
