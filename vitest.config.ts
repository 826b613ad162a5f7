import { defineConfig } from "vitest/config";
import { Skips } from "./testkit/skips.ts";
import { SlowestFirst } from "./testkit/slowest-first.ts";

export default defineConfig({
  test: {
    include: ["**/*.test.ts"],
    exclude: ["node_modules", "dist", "examples", ".tools"],
    reporters: ["default", new Skips()],
    setupFiles: ["testkit/setup.ts"],
    // Generous, because tests start real processes on machines that may be busy.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 15_000, interval: 20 } },
    // Tests spend much of their time waiting for the processes that they start.
    maxWorkers: 4,
    sequence: { sequencer: SlowestFirst },
    // Several test promised deadlines, which a stalled machine can miss once. The report names each retry.
    retry: 1,
  },
});
