import { linesIn, termsIn } from "../../../mesh/blocks.ts";
import type { Commit, LogName, LogSpan, Mesh, StoredBatch } from "../../../mesh/mesh.ts";
import { seekerOf } from "../../../mesh/terms.ts";
import { DEFAULT_WORKSPACE } from "../../../proto/fields.ts";
import { stringifyJson } from "../../../proto/json.ts";
import type { ExportDocument, ExportedLog } from "../../../proto/telemetry/export.ts";
import { differenceOf } from "../../core/store/difference.ts";

/** The log names an export's requests as this caller's, in brackets. No caller's name can have those. */
export const PURPOSE = "export";
/** A quote inside a value is escaped, so no caller can make a record hold this. */
const OWN_REQUEST = `"caller":"(${PURPOSE})"`;

/** A batch of a log, or a commit. */
export interface Entry {
  /** One above the entry before it, unless some have expired. */
  readonly position: number;
  readonly at: number;
  /** Records that an outbox lost just before it. */
  readonly dropped: number;
  open(): Lines;
}

export interface Lines {
  readonly length: number;
  /** Records that were stored, and cannot be read. */
  readonly damaged: number;
  /** A record as JSON, or undefined if it is not for this export. */
  lineAt(index: number): string | undefined;
}

/** One log, as one export may see it. */
export interface Source {
  span(): Promise<LogSpan>;
  /** Oldest first. */
  read(from: number, limit: number): Promise<Entry[]>;
}

const NO_LINES: Lines = { length: 0, damaged: 0, lineAt: () => undefined };

/** An export carries what the admins of its workspace can read. Those of the default workspace can read everything. */
export function sourceOf({ logs, config }: Mesh, { workspace, since }: ExportDocument, log: ExportedLog): Source {
  const only = workspace === DEFAULT_WORKSPACE ? undefined : workspace;
  const sinceMs = since === undefined ? 0 : Date.parse(since);
  const entryOf = (position: number, at: number, dropped: number, open: () => Lines): Entry =>
    at < sinceMs ? { position, at, dropped: 0, open: () => NO_LINES } : { position, at, dropped, open };

  if (log === "audit") {
    return {
      span: async () => ({ first: 1, last: await config.head() }),
      read: async (from, limit) =>
        (await config.read(from - 1, limit)).map((commit) =>
          entryOf(commit.sequence, commit.at, 0, () => linesOfCommit(commit, only)),
        ),
    };
  }
  const name: LogName = log === "denied" ? "refusals" : log;
  return {
    span: () => logs.span(name),
    read: async (from, limit) =>
      (await logs.read(name, { order: "oldest", after: from - 1, limit })).map((batch) =>
        entryOf(batch.position, batch.at, batch.dropped, () => linesOfBatch(batch, only)),
      ),
  };
}

/** No line is parsed. These records nest no object that could hold a `workspace` or a `caller` of its own. */
function linesOfBatch({ blocks, count }: StoredBatch, workspace: string | undefined): Lines {
  if (workspace !== undefined && !seekerOf({ workspace })(termsIn(blocks))) return NO_LINES;
  const needle = workspace === undefined ? "" : `"workspace":${JSON.stringify(workspace)}`;
  const lines = linesIn(blocks);
  return {
    length: lines.length,
    damaged: Math.max(0, count - lines.length),
    lineAt(index) {
      const line = lines[index] as string;
      // A search is slow if its first character is as common as a quote is here.
      const isOwn = line.includes("(") && line.includes(OWN_REQUEST);
      return line.includes(needle) && !isOwn ? line : undefined;
    },
  };
}

/** A record for each change, since one commit can be larger than any receiver takes. */
function linesOfCommit({ sequence, at, author, reason, changes }: Commit, workspace: string | undefined): Lines {
  const head = { at: new Date(at).toISOString(), sequence, author, reason };
  return {
    length: changes.length,
    damaged: 0,
    lineAt(index) {
      const difference = differenceOf(changes[index] as Commit["changes"][number]);
      const isWanted = workspace === undefined || difference.workspace === workspace;
      return isWanted ? stringifyJson({ ...head, ...difference }) : undefined;
    },
  };
}
