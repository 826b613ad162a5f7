/** `notify` in pcx.yaml: who is told of which built-in events. */
import { z } from "zod";
import { EVENT_NAMES, type EventName } from "../events.ts";
import { checkedText, keyword, Name } from "../fields.ts";
import type { ValidationError } from "../validation.ts";
import { From } from "./mail.ts";

export const MAX_NOTIFY_RULES = 50;
export const MAX_NOTIFY_RECIPIENTS = 20;
export const MAX_NOTIFY_PATH_LENGTH = 2000;

function oneOrMore<T extends z.ZodType>(item: T, max: number): z.ZodType<z.infer<T>[]> {
  const list = z.array(item).min(1, "is empty; give at least one").max(max);
  return z.union([item, list]).transform((given) => [given].flat() as z.infer<T>[]);
}

/** No message quotes it. */
const HookPath = checkedText((text) =>
  /^\/[!"$-~]*$/.test(text.trim())
    ? undefined
    : "write what follows the connection's url: a path that starts with /, with no spaces, accents or #",
)
  .max(MAX_NOTIFY_PATH_LENGTH)
  .trim();

const NotifyRule = z
  .strictObject({
    on: oneOrMore(keyword(EVENT_NAMES), 2 * EVENT_NAMES.length).describe("The events to tell of."),
    connection: Name,
    path: HookPath.optional().describe(
      "Of a webhook, below the connection's URL. It is stored sealed, and not logged.",
    ),
    to: oneOrMore(From, MAX_NOTIFY_RECIPIENTS).optional().describe("On a mail connection: the recipients."),
  })
  .refine(({ path, to }) => path === undefined || to === undefined, "give path for a webhook or to for mail, not both");
export type NotifyRule = z.infer<typeof NotifyRule>;

export const NotifyRules = z.array(NotifyRule).max(MAX_NOTIFY_RULES).describe("Who is told of which events.");

interface Declared {
  readonly notify?: readonly NotifyRule[] | undefined;
  readonly connections?: object | undefined;
}

/** An admin could point a connection that the file does not own at a server of their own, and read the path there. */
export function errorsInNotifyRules({ notify = [], connections = {} }: Declared): ValidationError[] {
  return notify.flatMap(({ connection, path }, index) => {
    if (path === undefined || Object.hasOwn(connections, connection)) return [];
    const message = `names ${connection}; declare it under connections, in the same workspace, since a rule's path is a secret`;
    return { path: ["notify", index, "connection"], message };
  });
}

export interface StoredRule {
  /** Names the notices that wait for it. It outlasts an edit of the rule. */
  readonly id: string;
  readonly on: readonly EventName[];
  readonly connection: string;
  readonly to?: readonly string[] | undefined;
}

/** A workspace's rules. `secret` holds their `RulePaths`, since a chat webhook's path is its key. */
export interface NotifyDocument {
  readonly workspace: string;
  readonly rules: readonly StoredRule[];
  readonly secret: string;
}

/** By the rule's id. */
export type RulePaths = Readonly<Record<string, string>>;
