/** The report is Markdown, on standard output. */

export function say(paragraph: string): void {
  console.log(`${paragraph}\n`);
}

export function printTable<T>(values: readonly T[], columns: Readonly<Record<string, (value: T) => string>>): void {
  const titles = Object.keys(columns);
  const rows = values.map((value) => Object.values(columns).map((cell) => cell(value)));
  const widths = titles.map((title, column) => Math.max(title.length, ...rows.map((row) => row[column]?.length ?? 0)));
  const line = (cells: string[]): string =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(" | ")} |`;
  say([titles, widths.map((width) => "-".repeat(width)), ...rows].map(line).join("\n"));
}

/** A target that is missed fails the run. */
export function judge(target: string, measured: string, met: boolean): void {
  say(`${met ? "Met" : "MISSED"}: ${target}. Measured: ${measured}.`);
  if (!met) process.exitCode = 1;
}

/** So does one that could not be measured. */
export function cannotJudge(target: string, why: string): void {
  say(`NOT MEASURED: ${target}. ${why}`);
  process.exitCode = 1;
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? Number.NaN) + (sorted[Math.ceil(middle)] ?? Number.NaN)) / 2;
}

/** The median, then the lowest and the highest. */
export function spread(values: readonly number[]): string {
  return `${median(values).toFixed(2)} (${Math.min(...values).toFixed(2)} to ${Math.max(...values).toFixed(2)})`;
}

export function whole(amount: number): string {
  return Math.round(amount).toLocaleString("en");
}

export function wholeSpread(values: readonly number[]): string {
  return `${whole(median(values))} (${whole(Math.min(...values))} to ${whole(Math.max(...values))})`;
}

export function percent(share: number): string {
  return `${Math.round(share * 100)}%`;
}
