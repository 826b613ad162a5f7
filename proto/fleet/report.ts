import { z } from "zod";
import { GatewayAddress } from "../module/relay.ts";
import { RuntimesReport } from "../module/runtimes.ts";

export const Tier = z.enum(["gateway", "host", "node"]);
export type Tier = z.infer<typeof Tier>;

const Words = z.string().max(2000);

const NodeReport = z.object({
  sandbox: z.object({ holds: z.boolean(), mechanism: Words, boundedBy: Words }),
  runtimes: RuntimesReport.optional().describe("What custom modules can run on. Absent until it has looked."),
  modules: z
    .array(
      z.object({
        workspace: Words,
        name: Words,
        version: Words.optional(),
        health: Words,
        pid: z.number().optional(),
        running: z.number(),
        waiting: z.number(),
        gilTurnedOn: z.boolean().optional().describe("A package turned the GIL of a free-threaded Python back on."),
      }),
    )
    .max(1000),
});

export const FirewallRole = z.enum(["gateway", "node", "sandbox"]);
export type FirewallRole = z.infer<typeof FirewallRole>;

export const FirewallReport = z.object({
  status: z
    .enum(["current", "outdated", "unverified", "missing"])
    .describe("Unverified: rules are loaded, but nothing has recorded which."),
  detail: Words.optional().describe("What is wrong and what to do, unless it is current."),
  checkedAt: Words.optional().describe("When the kernel's rules and counters were last read."),
  drops: z
    .partialRecord(FirewallRole, z.number())
    .optional()
    .describe("Packets refused on its machine since the rules were loaded, by whose they were."),
});
export type FirewallReport = z.infer<typeof FirewallReport>;

/** What a process says of itself. */
export const ProcessReport = z.object({
  tiers: z.array(Tier).max(3),
  version: Words,
  format: z.number().optional().describe("The newest storage format that it reads. Default: 1."),
  pid: z.number(),
  startedAt: Words,
  ready: z.boolean(),
  warnings: z.array(Words).max(100).describe("What needs a person's attention."),
  urls: z.array(Words).max(10).describe("What it listens on."),
  proxy: GatewayAddress.optional().describe("Of a gateway: where it takes requests."),
  addresses: z.array(Words).max(100).describe("Its machine's own, without loopback."),
  load: z.object({
    cpu: z.number().describe("Cores in use."),
    rssBytes: z.number(),
    open: z.number().describe("Requests and calls under way."),
    perSecond: z.number().describe("Requests and calls finished."),
  }),
  replica: z
    .object({ sequence: z.number(), staleMs: z.number().describe("Since it last knew it was current.") })
    .optional(),
  outbox: z.object({ batches: z.number(), bytes: z.number(), dropped: z.number() }),
  keys: z.array(Words).max(100).optional().describe("The ids of the keys in its key file."),
  node: NodeReport.optional().describe("Of a node agent that takes calls."),
  firewall: FirewallReport.optional().describe("Of a gateway or a node agent on Linux."),
});
export type ProcessReport = z.infer<typeof ProcessReport>;

export const ProcessStatus = ProcessReport.extend({
  name: z.string(),
  silentMs: z.number().describe("Since its last report."),
  lag: z.number().optional().describe("Commits that its replica has yet to apply."),
});
export type ProcessStatus = z.infer<typeof ProcessStatus>;
