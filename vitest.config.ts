import { defineConfig } from "vitest/config";
import { Skips } from "./testkit/skips.ts";
import { SlowestFirst } from "./testkit/slowest-first.ts";

/** These need large programs. `npm run test:clients` fetches them, and runs vitest with `--mode clients`. */
const THIRD_PARTY = "**/*.third-party.test.ts";
/** These need the virtual machine of `npm run test:kernel`, which runs them with the sandbox's other tests. */
const KERNEL = "**/*.kernel.test.ts";
const BY_MODE: Record<string, string[]> = {
  clients: [THIRD_PARTY],
  kernel: [KERNEL, "node-agent/sandbox/walls.test.ts", "cli/exec/{sockets,walls}.test.ts"],
};

export default defineConfig(({ mode }) => ({
  test: {
    include: BY_MODE[mode] ?? ["**/*.test.ts"],
    exclude: ["node_modules", "dist", "examples", ".tools", ...(BY_MODE[mode] ? [] : [THIRD_PARTY, KERNEL])],
    reporters: [mode === "kernel" ? "verbose" : "default", new Skips()],
    setupFiles: ["testkit/setup.ts"],
    // Generous, because tests start real processes on machines that may be busy.
    testTimeout: mode === "clients" ? 300_000 : 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 15_000, interval: 20 } },
    // Tests spend much of their time waiting for the processes that they start.
    maxWorkers: 4,
    sequence: { sequencer: SlowestFirst },
  },
}));
