/** What the HTTP API takes and gives. The server checks against these, and the client takes its types from them. */

import { z } from "zod";
import { CallerSpec } from "../config/caller.ts";
import { ConnectionShape, ConnectionSpec } from "../config/connection.ts";
import { Extension } from "../config/templates.ts";
import { Duration, Name, numeric } from "../fields.ts";
import { ProcessStatus } from "../fleet/report.ts";
import { asWritten } from "../models/providers.ts";
import { ExportStatus } from "../telemetry/export.ts";
import { TrafficRecord } from "../telemetry/traffic.ts";

const Owner = z.enum(["file", "api"]).describe("What the file owns, only the file changes or removes.");

const Standing = {
  workspace: z.string(),
  name: z.string(),
  owner: Owner,
  disabled: z.boolean(),
  revision: z.string().describe("Send it as If-Match, to change only what you have read."),
};

/** The keys given replace the stored ones, and null removes one. */
function patchOf<Shape extends z.ZodRawShape>(
  shape: Shape,
): z.ZodType<{ [Key in keyof Shape]?: z.infer<Shape[Key]> | null }> {
  const nullable = Object.entries(shape).map(([key, schema]) => [key, z.nullish(schema)]);
  return z.strictObject(Object.fromEntries(nullable)) as never;
}

export const Connection = z.object({ ...Standing, ...ConnectionShape.shape });
export type Connection = z.infer<typeof Connection>;
export const NewConnection = z.union([
  asWritten(ConnectionSpec.safeExtend({ name: Name })),
  Extension.extend({ name: Name }),
]);
export type NewConnection = (Partial<z.input<typeof ConnectionSpec>> | Extension) & { name: string };
export const ConnectionPatch = patchOf(Extension.shape);
export type ConnectionPatch = z.infer<typeof ConnectionPatch>;

export const ConnectionUser = z.object({
  kind: z.enum(["caller", "workflow", "agent", "module", "alias", "export", "notify", "connection"]),
  name: z.string().describe("For a notify rule, its events."),
  pattern: z.string().optional().describe("The wildcard that gives it the connection, if it does not name it."),
});
export type ConnectionUser = z.infer<typeof ConnectionUser>;

export const Caller = z.object({ ...Standing, ...CallerSpec.shape });
export type Caller = z.infer<typeof Caller>;
export const NewCaller = CallerSpec.safeExtend({ name: Name });
export type NewCaller = z.infer<typeof NewCaller>;
export const CallerPatch = patchOf(CallerSpec.shape);
export type CallerPatch = z.infer<typeof CallerPatch>;

export const TokenInfo = z.object({
  id: z.string(),
  workspace: z.string(),
  caller: z.string(),
  label: z.string().optional(),
  owner: Owner,
  status: z.enum(["active", "expired", "revoked"]),
  createdAt: z.string(),
  expiresAt: z.string().optional(),
  lastUsedAt: z.string().optional().describe("In a list: when a gateway or a host last took it, to within a minute."),
  exec: z.boolean().optional().describe("It belongs to one run of `pcx exec`."),
  parent: z.string().optional().describe("The caller's own token that started that run. This one ends with it."),
});
export type TokenInfo = z.infer<typeof TokenInfo>;
export const MAX_TOKEN_LABEL_LENGTH = 100;
export const NewToken = z.strictObject({
  caller: Name,
  label: z
    .string()
    .trim()
    .max(MAX_TOKEN_LABEL_LENGTH)
    .regex(/^\P{C}*$/u, "write one line of visible text")
    .optional()
    .describe("Tells it from the caller's others, such as by where it is kept."),
  expiresIn: Duration.optional().describe("Default: never."),
});
export type NewToken = z.infer<typeof NewToken>;
export const IssuedToken = TokenInfo.extend({ token: z.string().describe("Shown this once.") });
export type IssuedToken = z.infer<typeof IssuedToken>;

export const SecretInfo = z.object({
  id: z.string(),
  workspace: z.string(),
  connection: z.string(),
  type: z.string().optional(),
  owner: Owner,
  sealedAt: z.string(),
  keyId: z.string().optional(),
  references: ConnectionShape.shape.references,
  fetchedAt: z.string().optional().describe("When a secret manager last gave the values."),
  changedAt: z.string().optional().describe("When they were last new."),
  failure: z.string().optional().describe("Why the last fetch failed."),
});
export type SecretInfo = z.infer<typeof SecretInfo>;
export const SecretValue = z.strictObject({
  value: z.string().min(1).describe("The new token, or the password for basic."),
});

export const Workspace = z.object({ name: z.string(), owner: Owner });
export type Workspace = z.infer<typeof Workspace>;

export const Identity = z.object({
  workspace: z.string(),
  name: z.string(),
  kind: z.string(),
  role: z.string().optional(),
  subject: z.string().optional().describe("Of the JWT, if the request showed one."),
  rights: z
    .object({ tools: z.array(z.string()), workflows: z.array(z.string()), agents: z.array(z.string()) })
    .describe("What it may use, as patterns."),
});
export type Identity = z.infer<typeof Identity>;

const Document = z.record(z.string(), z.unknown()).nullable();
export const Difference = z.object({
  action: z.enum(["create", "update", "delete"]),
  kind: z.string(),
  name: z.string(),
  workspace: z.string().optional(),
  before: Document,
  after: Document,
});
export type Difference = z.infer<typeof Difference>;

export const Applied = z.object({
  dry: z.boolean(),
  changes: z.array(Difference),
  deferred: z
    .string()
    .optional()
    .describe("A line for each workflow that waits for a remote MCP server to list its tools."),
});
export type Applied = z.infer<typeof Applied>;

export const AuditEntry = z.object({
  sequence: z.number(),
  at: z.string(),
  author: z.string(),
  reason: z.string(),
  changes: z.array(Difference),
});
export type AuditEntry = z.infer<typeof AuditEntry>;
export const AuditQuery = z.strictObject({
  after: numeric(z.int().min(0)).optional().describe("A sequence. Default: the page ends at the newest."),
  limit: numeric(z.int().min(1).max(1000)).optional().describe("Default: 100."),
});
export type AuditQuery = z.infer<typeof AuditQuery>;
export const AuditPage = z.object({
  items: z.array(AuditEntry),
  next: z.number().optional().describe("The `after` of the next page, if there is one."),
  cursor: z.number().describe("The `after` that gives what follows this page, now or later."),
});
export type AuditPage = z.infer<typeof AuditPage>;

export const Flag = z.stringbool().optional();

export const LogQuery = z.strictObject({
  denied: Flag.describe("Only refusals, and what `mode: report` would have refused."),
  limited: Flag.describe("Only requests that a limit turned away. With `denied`, those and the refusals."),
  calls: Flag.describe("Tool calls, in place of traffic."),
  module: z.string().optional().describe("That module's own log, and the requests of its network grant."),
  usage: Flag.describe("The usage of each model call, in place of traffic."),
  caller: z.string().optional(),
  connection: z.string().optional(),
  status: z
    .string()
    .regex(/^[1-5](\d\d|xx)$/i, "write a status such as 403, or a class such as 5xx")
    .optional(),
  since: z.string().optional().describe("A time, or a duration back from now."),
  requestId: z.string().optional(),
  order: z.enum(["newest", "oldest"]).optional().describe("Where to start. Default: newest."),
  cursor: z.string().max(1000).optional().describe("From an earlier page in the same order."),
  limit: numeric(z.int().min(1).max(10_000)).optional().describe("Default: 100."),
});
export type LogQuery = z.infer<typeof LogQuery>;

export const LogRecord = TrafficRecord.partial().extend({ at: z.string(), workspace: z.string() }).loose();
export type LogRecord = z.infer<typeof LogRecord>;
export const LogPage = z.object({
  items: z.array(LogRecord).describe("In the order asked for. A page can be short, or empty, while there is `more`."),
  dropped: z.number().describe("Records that were lost within this page's span, at a full outbox."),
  expired: z.boolean().optional().describe("Records just after the given cursor have passed the log's retention."),
  more: z.boolean(),
  cursor: z.string().describe("Goes on in the same order."),
  live: z.string().optional().describe("On a first page of the newest: a cursor for the order `oldest`, to follow."),
});
export type LogPage = z.infer<typeof LogPage>;

export const BackupSummary = z.object({
  takenAt: z.string(),
  keyId: z.string().optional().describe("The key that its secrets are sealed with."),
  commits: z.number(),
  secrets: z.number(),
  values: z.number().describe("Of all other state, such as memory."),
  blobs: z.number(),
  records: z.number().describe("Of the logs."),
});
export type BackupSummary = z.infer<typeof BackupSummary>;

export const RestoreSummary = BackupSummary.extend({
  heldRuns: z.number().describe("Open runs that wait for a person, in approvals of the kind `restore`."),
  heldSchedules: z.number().describe("Workflows whose schedules wait in the same way."),
});
export type RestoreSummary = z.infer<typeof RestoreSummary>;

export const Rotation = z.object({
  keyId: z.string(),
  secrets: z.number().describe("How many were sealed again."),
  silent: z.array(z.string()).describe("Processes that lacked the key when they were last heard from."),
});
export type Rotation = z.infer<typeof Rotation>;

export const Ca = z.object({
  certificate: z.string().describe("In PEM form: the CA's, then any others that clients should trust with it."),
});
export type Ca = z.infer<typeof Ca>;

export const CaInfo = z.object({
  owner: Owner.optional(),
  certificates: z
    .array(z.object({ subject: z.string(), fingerprint: z.string(), expiresAt: z.string(), pem: z.string() }))
    .describe("The CA's, then any others that clients should trust with it. None until the CA is first needed."),
});
export type CaInfo = z.infer<typeof CaInfo>;

export const Status = z.object({
  sequence: z.number().describe("The last commit."),
  processes: z.array(ProcessStatus),
  upgrade: z
    .object({
      from: z.number().describe("The store's format."),
      to: z.number(),
      waitingFor: z.array(z.string()).describe("The processes that cannot read the new format, silent ones included."),
    })
    .optional()
    .describe("While the store is in an older format than this host's."),
  exports: z.array(ExportStatus).optional().describe("Each log of each export, if any is declared."),
});
export type Status = z.infer<typeof Status>;
