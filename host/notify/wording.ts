/** What a notice says, to a chat and in a mail. */
import { hash, randomBytes } from "node:crypto";
import type { BuiltInEvent, EventName } from "../../proto/events.ts";
import { DEFAULT_WORKSPACE } from "../../proto/fields.ts";
import { type Batch, countsOf, sizeOf } from "./backlog.ts";

/** Of each name, in a summary's text. Its JSON has all that were kept. */
export const MAX_LISTED_EVENTS = 5;
const MAX_SUBJECT_LENGTH = 200;
const ZERO_WIDTH_SPACE = "\u200b";
const SLACK_ESCAPES: Readonly<Record<string, string>> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

/** One line of a notice. `words` may hold what users wrote, and only pcx makes `url`. */
interface Line {
  readonly words: string;
  readonly url?: string | undefined;
}

export interface Notice {
  /** The same on each attempt. */
  readonly id: string;
  readonly lines: readonly [Line, ...Line[]];
  /** For programs. */
  readonly fields: object;
}

export function noticeOf(batch: Batch, workspace: string, origin: string): Notice {
  const urlOf = (event?: BuiltInEvent): string => origin + consolePathOf(workspace, event);
  const lineOf = (event: BuiltInEvent): Line => ({ words: describe(event), url: urlOf(event) });
  const fieldsOf = (event: BuiltInEvent): object => {
    const { id, name, at, payload } = event;
    return { event: name, id, workspace, at, url: urlOf(event), payload };
  };
  const [first] = batch.events;
  if (first && sizeOf(batch) === 1)
    return { id: first.id, lines: [headed(workspace, lineOf(first))], fields: fieldsOf(first) };

  const counts = countsOf(batch);
  const tallies = Object.entries(counts) as [EventName, number][];
  const lines = tallies.flatMap(([name, count]) => {
    const listed = batch.events.filter((event) => event.name === name).slice(0, MAX_LISTED_EVENTS);
    const more = count > listed.length ? [{ words: `… and ${count - listed.length} more of ${name}` }] : [];
    return [...listed.map(lineOf), ...more];
  });
  const words = `${sizeOf(batch)} events: ${tallies.map(([name, count]) => `${count} of ${name}`).join(", ")}.`;
  const ids = batch.events.map(({ id }) => id);
  const id = `sum_${hash("sha256", JSON.stringify([ids, counts, first ? "" : Date.now()])).slice(0, 20)}`;
  return {
    id,
    lines: [headed(workspace, { words, url: urlOf() }), ...lines],
    fields: { event: "summary", id, workspace, url: urlOf(), counts, events: batch.events.map(fieldsOf) },
  };
}

export function testNotice(workspace: string, origin: string, author: string): Notice {
  const id = `test_${randomBytes(10).toString("hex")}`;
  const url = origin + consolePathOf(workspace);
  const line = headed(workspace, { words: `This is a test notice, sent by ${author}.`, url });
  return { id, lines: [line], fields: { event: "test", id, workspace, url } };
}

export function asWebhook({ id, lines, fields }: Notice): { id: string; json: string } {
  const text = lines.map(({ words, url }) => [asChatText(words), url ?? []].flat().join(" ")).join("\n");
  return { id, json: JSON.stringify({ text, ...fields }) };
}

export function asMail({ lines }: Notice): { subject: string; text: string } {
  const paragraphs = lines.map(({ words, url }) => [onOneLine(words), url ?? []].flat().join("\n"));
  const subject = [...onOneLine(lines[0].words)].slice(0, MAX_SUBJECT_LENGTH).join("");
  return { subject, text: `${paragraphs.join("\n\n")}\n` };
}

/** The console's page about the event, or with none, the workspace's first page. */
function consolePathOf(workspace: string, event?: BuiltInEvent): string {
  return `/console/w/${workspace}/${event ? pageOf(event) : ""}`;
}

function pageOf({ name, payload }: BuiltInEvent): string {
  if (name === "connection.failing") return `connections/${payload.connection}`;
  if (name === "budget.low" || name === "budget.spent") return `${payload.kind}s/${payload.name}`;
  return `${name === "run.failed" ? "runs" : "approvals"}/${payload.id}`;
}

function headed(workspace: string, { words, url }: Line): Line {
  return { words: `[pcx${workspace === DEFAULT_WORKSPACE ? "" : ` ${workspace}`}] ${words}`, url };
}

/** So that a comment cannot pass for another line of the notice, or for a header. */
function onOneLine(text: string): string {
  return text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]+/gu, " ");
}

/** Slack reads `<!channel>` and `<url|words>`. Chats that take its format also read `@channel` and `[words](url)`. */
function asChatText(text: string): string {
  return onOneLine(text)
    .replace(/[&<>]/g, (character) => SLACK_ESCAPES[character] as string)
    .replace(/(?<![a-z\d])@|@(?=channel|here|everyone|all\b)|\](?=\()|:(?=\/\/)/gi, `$&${ZERO_WIDTH_SPACE}`);
}

function describe({ name, payload }: BuiltInEvent): string {
  switch (name) {
    case "approval.requested": {
      const { id, kind, subject, askedBy, expiresAt } = payload;
      const until = expiresAt && ` until ${expiresAt}`;
      return `Approval ${id} (${kind} ${subject}) waits for a decision${until}. Asked by ${askedBy.join(", ")}.`;
    }
    case "approval.decided": {
      const { id, kind, subject, status, decidedBy, comment } = payload;
      return `Approval ${id} (${kind} ${subject}) was ${status} by ${decidedBy}${comment ? `: "${comment}"` : "."}`;
    }
    case "run.failed": {
      const { id, workflow, step, code } = payload;
      return `Run ${id} of workflow ${workflow} failed${step && ` at step ${step}`}, with ${code}.`;
    }
    case "budget.low":
    case "budget.spent": {
      const { kind, name: holder, per, period, unit, limit, spent } = payload;
      const amounts = unit === "usd" ? `$${Number(spent.toPrecision(6))} of $${limit}` : `${spent} of ${limit} tokens`;
      const state = name === "budget.low" ? "is running low" : "is spent, so its model calls are refused";
      return `The budget of ${kind} ${holder} ${state}: ${amounts} in the ${per} ${period} (UTC).`;
    }
    case "connection.failing":
      return `Connection ${payload.connection} is failing: ${payload.detail}.`;
  }
}
