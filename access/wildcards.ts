/**
 * Matches a sequence against a pattern in which one kind of element stands for any run of items. It only ever returns
 * to the last such element, so a caller's text cannot make it backtrack as a regular expression would.
 */
export function matchesSequence<P, I>(
  pattern: ArrayLike<P>,
  items: ArrayLike<I>,
  anyRun: P,
  matchesOne: (element: P, item: I) => boolean,
): boolean {
  let element = 0;
  let item = 0;
  let lastRun = -1;
  let lastRunEnd = 0;
  while (item < items.length) {
    if (pattern[element] === anyRun) {
      if (element === pattern.length - 1) return true;
      lastRun = element++;
      lastRunEnd = item;
    } else if (element < pattern.length && matchesOne(pattern[element] as P, items[item] as I)) {
      element++;
      item++;
    } else if (lastRun >= 0) {
      element = lastRun + 1;
      item = ++lastRunEnd;
    } else {
      return false;
    }
  }
  while (pattern[element] === anyRun) element++;
  return element === pattern.length;
}

/** `*` is any characters. */
export function matchesName(pattern: string, name: string): boolean {
  return pattern.includes("*") ? matchesSequence(pattern, name, "*", Object.is) : pattern === name;
}
