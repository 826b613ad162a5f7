import { defineConfig } from "vitest/config";
import { Skips } from "./testkit/skips.ts";
import { SlowestFirst } from "./testkit/slowest-first.ts";

/** These need large programs. `npm run test:clients` fetches them, and runs vitest with `--mode clients`. */
const THIRD_PARTY = "**/*.third-party.test.ts";

export default defineConfig(({ mode }) => ({
  test: {
    include: [mode === "clients" ? THIRD_PARTY : "**/*.test.ts"],
    exclude: ["node_modules", "dist", "examples", ".tools", ...(mode === "clients" ? [] : [THIRD_PARTY])],
    reporters: ["default", new Skips()],
    setupFiles: ["testkit/setup.ts"],
    // Generous, because tests start real processes on machines that may be busy.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 15_000, interval: 20 } },
    // Tests spend much of their time waiting for the processes that they start.
    maxWorkers: 4,
    sequence: { sequencer: SlowestFirst },
  },
}));
