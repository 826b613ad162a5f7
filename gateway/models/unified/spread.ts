/** Weights among the targets of one rank. Every gateway gives a conversation the same order, so none need remember it. */
import { hash, randomUUID } from "node:crypto";
import { firstHeaderValue, type RawHeaders } from "../../http/headers.ts";
import { type Fields, objectsIn, textOf } from "../wire/json.ts";
import type { ModelTarget } from "./targets.ts";

/** Claude Code's, Codex's two, and one for any other client. */
const SESSION_HEADERS = ["x-claude-code-session-id", "session-id", "session_id", "x-session-id"];

/** Without `cache_control` and the like, which clients move from turn to turn. */
function plainText(content: unknown): string {
  return textOf(content) || objectsIn(content).reduce((all, { text }) => all + textOf(text), "");
}

/** What stays the same through a conversation: the name that its client gives it, or else how it begins. */
export function conversationOf(request: Fields, headers: RawHeaders): string {
  const names = [...SESSION_HEADERS.map((name) => firstHeaderValue(headers, name)), textOf(request.prompt_cache_key)];
  const name = names.find(Boolean);
  if (name) return name;
  const turns = objectsIn(request.messages ?? request.input);
  const opening = turns.slice(0, turns.findIndex(({ role }) => role === "user") + 1).map(({ content }) => content);
  const text = [request.system, request.instructions, ...opening, textOf(request.input)].map(plainText).join("");
  return text || randomUUID();
}

/**
 * By rank, and within one by weighted rendezvous hashing: each target comes first for its share of conversations, and
 * a change to one target moves only those that go to it or leave it.
 */
export function inOrder(targets: readonly ModelTarget[], conversation: string): ModelTarget[] {
  const key = hash("sha256", conversation);
  const scoreOf = ({ connection, model, weight }: ModelTarget): number => {
    const draw = hash("sha256", `${key} ${connection}/${model}`, "buffer").readUIntBE(0, 6);
    return weight / -Math.log((draw + 0.5) / 2 ** 48);
  };
  return targets
    .map((target) => ({ target, score: scoreOf(target) }))
    .sort((one, other) => one.target.rank - other.target.rank || other.score - one.score)
    .map(({ target }) => target);
}
