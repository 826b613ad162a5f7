/**
 * Splits a limit among those who want some of it. Nobody gets less than another who wanted the same; a modest want is
 * met in full; and what nobody wants is spread evenly, so that each has room for a burst.
 */
export function fairShares(limit: number, wants: readonly number[]): number[] {
  const shares = wants.map(() => 0);
  const modestFirst = [...wants.entries()].sort(([, a], [, b]) => a - b);
  let left = limit;
  for (const [served, [index, want]] of modestFirst.entries()) {
    const share = Math.min(want, left / (wants.length - served));
    shares[index] = share;
    left -= share;
  }
  return shares.map((share) => share + left / wants.length);
}

/** Rounds each share up or down so that the sum stays what it was. */
export function wholeShares(shares: readonly number[]): number[] {
  let sum = 0;
  return shares.map((share) => {
    const before = Math.round(sum);
    sum += share;
    return Math.round(sum) - before;
  });
}
