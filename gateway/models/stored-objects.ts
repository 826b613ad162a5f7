/** All callers share one account at a provider, so a model call may name only what its caller could fetch anyway. */
import type { ConnectionDocument } from "../../proto/config/documents.ts";
import { denied, type Fault } from "../http/fault.ts";
import type { SenderRules } from "../policy/sender.ts";
import type { ModelRequestBody } from "./request-body.ts";
import { uploadsIn } from "./state/request-state.ts";
import { escaped, rootOf } from "./unified/providers.ts";
import { repeatedNameIn } from "./wire/json.ts";

const MAX_QUOTED_LENGTH = 200;
export const HOW_TO_ALLOW = "to let it pass, allow the caller to GET it on its connection, with no confirm rule";

/** With nobody asked. `object` is as `files/ID`. */
export function mayFetch(rules: SenderRules, connection: ConnectionDocument, object: string): boolean {
  const path = object.replace(/^(\w+)\/(.*)$/s, (_, kind, id) => `/${kind}/${escaped(id)}`);
  const decision = rules.toConnection(connection.name, ["GET"], rootOf(connection) + path);
  return decision.allow && !decision.confirm;
}

/** For calls that pcx cannot read, and that could so name any file. */
export function judgeUnread(rules: SenderRules, connection: ConnectionDocument, why: string): Fault | undefined {
  if (mayFetch(rules, connection, "files/any")) return undefined;
  return denied("state", `pcx cannot tell which stored objects the request names: ${why}`);
}

/** For a call in a provider's own API. */
export function judgeUploads(
  rules: SenderRules,
  connection: ConnectionDocument,
  { fields, json, unreadable }: ModelRequestBody,
): Fault | undefined {
  // The provider's parser may take what pcx's does not.
  if (!fields) return judgeUnread(rules, connection, `${unreadable}`);
  const repeated = repeatedNameIn(json)?.slice(0, MAX_QUOTED_LENGTH);
  const doubt = `it has the key ${repeated} twice in one object; remove one`;
  const unread = repeated === undefined ? undefined : judgeUnread(rules, connection, doubt);
  if (unread) return unread;
  const stray = uploadsIn(fields).find((object) => !mayFetch(rules, connection, object));
  if (stray === undefined) return undefined;
  const why = `the request names ${stray.slice(0, MAX_QUOTED_LENGTH)}, which may be another caller's`;
  return denied("state", `${why}; ${HOW_TO_ALLOW}`);
}
