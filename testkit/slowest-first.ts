import { BaseSequencer, type TestSpecification } from "vitest/node";

/** Each takes half a minute or so. Begun late, one would run on alone at the end. */
const SLOW = [
  "chaos/",
  "host/installer/examples.test.ts",
  "e2e/mesh.test.ts",
  "mesh/contract.test.ts",
  "host/installer/install.test.ts",
  "console/",
  "mesh/nats/outage.test.ts",
  "host/workflows/mesh.test.ts",
  "node-agent/sandbox/walls.test.ts",
  "gateway/models/spending/budgets.test.ts",
  "gateway/credentials/tokens.test.ts",
  "host/core/calls/placement.test.ts",
  "cli/bench.test.ts",
  "e2e/up.test.ts",
  "server/gateway/workers.test.ts",
];

/** On a new machine vitest knows no durations, and would go by the files' sizes. */
export class SlowestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const { root } = this.ctx.config;
    const rank = ({ moduleId }: TestSpecification): number => {
      const place = SLOW.findIndex((path) => moduleId.startsWith(`${root}/${path}`));
      return place < 0 ? SLOW.length : place;
    };
    return (await super.sort(files)).sort((one, other) => rank(one) - rank(other));
  }
}
