/** Sending the logs to a collector or a SIEM: what the file declares, and how each export stands. */
import { z } from "zod";
import type { Named } from "../config/documents.ts";
import { checkedText, keyword, Name } from "../fields.ts";

export const MAX_EXPORTS = 10;

const EXPORTED_LOGS = ["denied", "audit", "traffic", "calls", "usage"] as const;
export type ExportedLog = (typeof EXPORTED_LOGS)[number];

const Time = checkedText((text) =>
  /^\d{4}-\d\d-\d\d(T[\d:.]+(Z|[+-]\d\d:\d\d))?$/.test(text) && !Number.isNaN(Date.parse(text))
    ? undefined
    : `"${text}" is not a day or a time with its zone, such as 2027-01-31 or 2027-01-31T09:00Z`,
);

const ExportSpec = z.strictObject({
  connection: Name.describe("The receiver's, in the same workspace."),
  path: z
    .string()
    .max(2000)
    .regex(/^\/[!"$-~]*$/, "write a path that starts with /, such as /v1/logs")
    .optional()
    .describe("Below the connection's URL. Default: /v1/logs for otlp, and the URL itself for jsonl."),
  format: keyword(["otlp", "jsonl"]).optional().describe("Default: otlp."),
  logs: z
    .array(keyword(EXPORTED_LOGS))
    .min(1, `name some of ${EXPORTED_LOGS.join(", ")}`)
    .refine((logs) => new Set(logs).size === logs.length, "names a log twice")
    .optional()
    .describe("Default: denied and audit."),
  compression: keyword(["gzip", "none"]).optional().describe("Default: none."),
  since: Time.optional().describe("Older records are left out. Default: all that are stored are sent."),
});

export const Exports = z
  .record(Name, ExportSpec)
  .refine((exports) => Object.keys(exports).length <= MAX_EXPORTS, `a workspace may have ${MAX_EXPORTS} exports`);

export type ExportDocument = Named & z.infer<typeof ExportSpec>;

export function logsOf({ logs = ["denied", "audit"] }: ExportDocument): readonly ExportedLog[] {
  return logs;
}

export const GAP_CAUSES = ["expired", "dropped", "damaged", "rejected"] as const;
export type GapCause = (typeof GAP_CAUSES)[number];

const Gaps = z.object({
  count: z.number(),
  records: z.number().describe("Lost in them all. It is 0 for `expired`, since those can no longer be counted."),
  at: z.string().describe("When the last was found."),
  detail: z.string().describe("Of the last."),
});

/** One log of one export. */
export const ExportStatus = z.object({
  workspace: z.string(),
  export: z.string(),
  log: z.enum(EXPORTED_LOGS),
  lagMs: z.number().describe("The age of the oldest record that waits, or 0."),
  sent: z.number().describe("Records that the receiver has accepted."),
  problem: z.object({ since: z.string(), detail: z.string() }).optional().describe("Why nothing is being accepted."),
  gaps: z.partialRecord(z.enum(GAP_CAUSES), Gaps).describe("Records that the receiver will never get, by cause."),
});
export type ExportStatus = z.infer<typeof ExportStatus>;
