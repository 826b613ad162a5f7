interface DiffLine {
  readonly kind: "added" | "removed" | "same" | "gap";
  readonly text: string;
}

export interface FileDiff {
  readonly path: string;
  readonly lines: DiffLine[];
}

/** Each hunk is read by its line counts, so that a line of code cannot pose as another file's header. */
export function parseDiff(diff: string): FileDiff[] {
  const files: FileDiff[] = [];
  let [oldLeft, newLeft, oldPath] = [0, 0, ""];
  for (const line of diff.split("\n")) {
    const hunk = /^@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/.exec(line);
    if (oldLeft + newLeft > 0) {
      if (line.startsWith("\\")) continue;
      const kind = line.startsWith("+") ? "added" : line.startsWith("-") ? "removed" : "same";
      if (kind !== "added") oldLeft--;
      if (kind !== "removed") newLeft--;
      files.at(-1)?.lines.push({ kind, text: line.slice(1) });
    } else if (hunk) {
      [oldLeft, newLeft] = [Number(hunk[1] ?? 1), Number(hunk[3] ?? 1)];
      if (Number(hunk[2]) > 1) files.at(-1)?.lines.push({ kind: "gap", text: `from line ${hunk[2]}` });
    } else if (line.startsWith("--- ")) oldPath = line.slice("--- a/".length);
    else if (line.startsWith("+++ "))
      files.push({ path: line === "+++ /dev/null" ? `${oldPath} (removed)` : line.slice("+++ b/".length), lines: [] });
    else if (line.startsWith("Binary files ")) files.push({ path: line, lines: [] });
  }
  return files;
}
