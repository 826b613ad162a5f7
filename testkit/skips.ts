import type { Reporter, TestModule } from "vitest/node";

/** Ends a run with why tests were skipped. With `PCX_TEST_SKIPS=fail`, as in CI, any skipped test fails the run. */
export class Skips implements Reporter {
  onTestRunEnd(files: readonly TestModule[]): void {
    const isStrict = process.env.PCX_TEST_SKIPS === "fail";
    const counts = new Map<string, number>();
    for (const test of files.flatMap((file) => [...file.children.allTests()])) {
      const result = test.result();
      // One with no note was left out by a filter, or is for another system.
      if (result.state !== "skipped" || !(result.note || isStrict)) continue;
      const reason = result.note ?? test.fullName;
      counts.set(reason, (counts.get(reason) ?? 0) + 1);
    }
    for (const [reason, count] of counts) console.warn(`Skipped ${count}: ${reason}`);
    if (counts.size === 0) return;
    console.warn(isStrict ? "No test may be skipped here." : "CONTRIBUTING.md says how to get what they need.");
    if (isStrict) process.exitCode = 1;
  }
}
