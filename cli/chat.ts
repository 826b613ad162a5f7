import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "../client/index.ts";
import {
  type ConversationName,
  type Entry,
  newConversationName,
  type Transcript,
  type TurnReply,
} from "../proto/agent/port.ts";
import { messageOf } from "../proto/failure.ts";
import type { GlobalOptions } from "./action.ts";
import { connect } from "./connect.ts";
import { linesOf, type Output } from "./output.ts";

/** The longest that a call may take, so that the agent's own `limits.time` is what ends a turn. */
const NO_HURRY = "24d";
const PROGRESS_MS = 500;
const SHOWN_LENGTH = 200;

function brief(text: string): string {
  return text.length > SHOWN_LENGTH ? `${text.slice(0, SHOWN_LENGTH)}…` : text;
}

function describeEntry({ role, text, calls = [], tool, failed, status }: Entry): string[] {
  if (role === "user") return linesOf(text).map((line) => `> ${line}`);
  if (role === "tool" && status) return [`  ${tool} may have taken effect: ${brief(text)}`];
  if (role === "tool") return [`  ${tool} ${failed ? "failed" : "gave"}: ${brief(text)}`];
  if (role === "note") return [`  ${text}`];
  return [...linesOf(text), ...calls.map((call) => `  calls ${call.tool} ${brief(call.arguments)}`)];
}

export async function watch(client: Client, output: Output, name: ConversationName): Promise<void> {
  for (let after = 0; ; ) {
    const { entries, more, status, error } = await client.tools.call<Transcript>("agent.read", {
      ...name,
      after,
      wait: "30s",
    });
    await output.many(entries, describeEntry);
    after = entries.at(-1)?.number ?? after;
    if (!more && status !== "running") return output.note(error ? `${status}: ${error}` : status);
  }
}

/** Answers go to standard output, and the work on the way to standard error. */
class Chat {
  readonly #client: Client;
  readonly #output: Output;
  readonly #name: ConversationName;
  #seen = 0;

  constructor(client: Client, output: Output, name: ConversationName) {
    this.#client = client;
    this.#output = output;
    this.#name = name;
  }

  async say(message: string, signal?: AbortSignal): Promise<void> {
    await this.#catchUp(() => {});
    const asking = this.#client.tools.call<TurnReply>(
      "agent.ask",
      { ...this.#name, message },
      { timeout: NO_HURRY, signal },
    );
    const ended = asking.then(
      () => true,
      () => true,
    );
    for (let isOver = false; !isOver; ) {
      isOver = await Promise.race([ended, sleep(PROGRESS_MS, false, { ref: false })]);
      await this.#catchUp((entry) => {
        if (entry.role === "user" || (entry.role === "assistant" && !entry.calls?.length)) return;
        // How the last turn ended was said then.
        if (entry.role === "note" && entry.status) return;
        for (const line of describeEntry(entry)) this.#output.note(line);
      });
    }
    const answer = await asking;
    await this.#output.one(answer, linesOf(answer.text));
  }

  /** A caller that lacks `agent.read` still gets its answers. */
  async #catchUp(show: (entry: Entry) => void): Promise<void> {
    for (let more = true; more; ) {
      const asked = { ...this.#name, after: this.#seen };
      const read = await this.#client.tools.call<Transcript>("agent.read", asked).catch(() => undefined);
      for (const entry of read?.entries ?? []) show(entry);
      this.#seen = read?.entries.at(-1)?.number ?? this.#seen;
      more = read?.more ?? false;
    }
  }
}

export async function chat(
  options: GlobalOptions & { readonly conversation?: string },
  output: Output,
  agent: string,
  message: string | undefined,
): Promise<void> {
  const { conversation = newConversationName() } = options;
  const talk = new Chat(await connect(options), output, { agent, conversation });
  if (message !== undefined) return talk.say(message);
  if (process.stdin.isTTY) return converse(talk, output, conversation);
  for await (const line of createInterface({ input: process.stdin })) if (line.trim()) await talk.say(line.trim());
}

async function converse(talk: Chat, output: Output, conversation: string): Promise<void> {
  output.note(`This is the conversation ${conversation}. Ctrl-C stops a turn, and Ctrl-D leaves.`);
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  let turn: AbortController | undefined;
  let isOpen = true;
  terminal.on("SIGINT", () => (turn ? turn.abort() : terminal.close())).on("close", () => (isOpen = false));
  terminal.prompt();
  for await (const line of terminal) {
    turn = new AbortController();
    if (line.trim())
      await talk.say(line, turn.signal).catch((error: unknown) => output.note(`pcx: ${messageOf(error)}`));
    turn = undefined;
    if (isOpen) terminal.prompt();
  }
}
