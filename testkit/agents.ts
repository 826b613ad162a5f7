/** A model provider on loopback that follows a script, and a pcx whose agents ask it. */
import { json } from "node:stream/consumers";
import { expect } from "vitest";
import type { Client } from "../client/index.ts";
import type { Transcript, TurnReply } from "../proto/agent/port.ts";
import { type Pcx, startPcx } from "./pcx.ts";
import { startUpstream } from "./upstream.ts";

export const TOKENS_PER_STEP = 100;

export interface Asked {
  readonly model: string;
  readonly max_tokens?: number;
  readonly max_completion_tokens?: number;
  readonly messages: readonly {
    role: string;
    content: string;
    tool_call_id?: string;
    tool_calls?: { id: string; function: { name: string; arguments: string } }[];
  }[];
  readonly tools?: readonly { function: { name: string } }[];
}

/** Arguments that are text are sent as they are. */
export type Call = readonly [name: string, input?: object | string];

/** What the model has seen since the last message from the user. */
interface Situation {
  readonly message: string;
  readonly results: readonly string[];
  readonly asked: Asked;
}

/** An answer, or the calls to make. */
type Move = string | readonly Call[];
export type Script = (situation: Situation) => Move | Promise<Move>;

/** Makes the calls that the message lists, one a step, and answers with their results. */
const obedient: Script = ({ message, results }) => {
  const next = (JSON.parse(message) as Call[])[results.length];
  return next ? [next] : JSON.stringify(results);
};

/** What an agent with the model `script/obedient` is told when it makes these calls. */
export async function resultsOf(client: Client, agent: string, calls: readonly Call[], more = {}): Promise<string[]> {
  const answer = await client.tools.call<TurnReply>("agent.ask", { agent, message: JSON.stringify(calls), ...more });
  return JSON.parse(answer.text);
}

export function transcriptOf(client: Client, agent: string, conversation: string): Promise<Transcript> {
  return client.tools.call<Transcript>("agent.read", { agent, conversation });
}

export function having(...words: string[]): unknown[] {
  return words.map((each) => expect.stringContaining(each));
}

/** As real providers do, it refuses a history with a call that has no result, or whose arguments are not JSON. */
function isSound({ messages }: Asked): boolean {
  const calls = messages.flatMap((message) => message.tool_calls ?? []);
  return calls.every(
    ({ id, function: called }) =>
      /^\{.*\}$/s.test(called.arguments) && messages.some((each) => each.tool_call_id === id),
  );
}

function messageOf(move: Move, step: number): object {
  if (typeof move === "string") return { role: "assistant", content: move };
  const calls = move.map(([name, input = {}], at) => ({
    id: `call_${step}_${at}`,
    type: "function",
    function: { name, arguments: typeof input === "string" ? input : JSON.stringify(input) },
  }));
  return { role: "assistant", content: null, tool_calls: calls };
}

/** Each script is the model `script/NAME`. */
export async function startScripted(
  scripts: Record<string, Script> = {},
): Promise<{ connection: object; asked: Asked[] }> {
  const all: Asked[] = [];
  const upstream = await startUpstream(async (request, response) => {
    const asked = (await json(request)) as Asked;
    all.push(asked);
    response.setHeader("content-type", "application/json");
    if (!isSound(asked)) return response.writeHead(400).end('{"error":{"message":"Bad messages"}}');
    const turn = asked.messages.slice(asked.messages.findLastIndex(({ role }) => role === "user"));
    const results = turn.filter(({ role }) => role === "tool").map(({ content }) => content);
    const move = await (scripts[asked.model] ?? obedient)({ message: turn[0]?.content ?? "", results, asked });
    const finish =
      typeof move !== "string"
        ? "tool_calls"
        : move.length > (asked.max_completion_tokens ?? asked.max_tokens ?? Infinity)
          ? "length"
          : "stop";
    const choices = [{ index: 0, message: messageOf(move, asked.messages.length), finish_reason: finish }];
    const usage = { prompt_tokens: TOKENS_PER_STEP - 10, completion_tokens: 10, total_tokens: TOKENS_PER_STEP };
    return response.end(
      JSON.stringify({ id: "chat-1", object: "chat.completion", model: asked.model, choices, usage }),
    );
  });
  return {
    connection: { ...upstream.connection, provider: "openai", auth: { token: "sk-scripted-0123456789" } },
    asked: all,
  };
}

export async function startAgents(
  config: { connections?: object; [key: string]: unknown },
  scripts?: Record<string, Script>,
): Promise<Pcx & { asked: Asked[]; config: object }> {
  const { connection, asked } = await startScripted(scripts);
  const whole = { ...config, connections: { script: connection, ...config.connections } };
  return { ...(await startPcx(whole)), asked, config: whole };
}
