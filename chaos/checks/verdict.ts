export interface Verdict {
  readonly promise: string;
  /** What was looked at, with counts. */
  readonly basis: string;
  /** None, if the promise held. */
  readonly breaches: readonly string[];
}

/** `counts` says how much there was to judge. A promise that was never put to the test has not been shown to hold. */
export function verdict(promise: string, counts: Record<string, number>, breaches: readonly string[]): Verdict {
  const entries = Object.entries(counts);
  const untested = entries.flatMap(([what, count]) => (count > 0 ? [] : `there were no ${what} to judge by`));
  return {
    promise,
    basis: entries.map(([what, count]) => `${count.toLocaleString("en")} ${what}`).join(", "),
    breaches: [...breaches, ...untested],
  };
}

export function repeatsIn(values: readonly string[]): string[] {
  const seen = new Set<string>();
  return values.filter((value) => seen.size === seen.add(value).size);
}
