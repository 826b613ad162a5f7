interface DiffLine {
  readonly kind: "added" | "removed" | "same" | "gap";
  readonly text: string;
}

export interface FileDifference {
  readonly path: string;
  readonly lines: DiffLine[];
}

/** Hunks are read by their counts, so that no line of code can pass for the header of another file. */
export function filesOf(difference: string): FileDifference[] {
  const files: FileDifference[] = [];
  let [old, now, before] = [0, 0, ""];
  for (const line of difference.split("\n")) {
    const hunk = /^@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/.exec(line);
    if (old + now > 0) {
      if (line.startsWith("\\")) continue;
      const kind = line.startsWith("+") ? "added" : line.startsWith("-") ? "removed" : "same";
      if (kind !== "added") old--;
      if (kind !== "removed") now--;
      files.at(-1)?.lines.push({ kind, text: line.slice(1) });
    } else if (hunk) {
      [old, now] = [Number(hunk[1] ?? 1), Number(hunk[3] ?? 1)];
      if (Number(hunk[2]) > 1) files.at(-1)?.lines.push({ kind: "gap", text: `from line ${hunk[2]}` });
    } else if (line.startsWith("--- ")) before = line.slice("--- a/".length);
    else if (line.startsWith("+++ "))
      files.push({ path: line === "+++ /dev/null" ? `${before} (removed)` : line.slice("+++ b/".length), lines: [] });
    else if (line.startsWith("Binary files ")) files.push({ path: line, lines: [] });
  }
  return files;
}
