/** A model for coding agents: it reasons, asks for one shell command, and once it has seen the output says that it is done. */
import type { ServerResponse } from "node:http";
import type { ProviderRequest } from "./providers.ts";

export const DONE = "The file is written.";
export const USAGE = { input_tokens: 1000, output_tokens: 10 };
/** What the provider must get back, exactly. */
export const REASONING = "c2lnbmVkIHJlYXNvbmluZw==";

export interface Task {
  readonly command: string;
  readonly output: string;
}

type Event = { readonly type: string } & Record<string, unknown>;

const isDone = (asked: ProviderRequest, { output }: Task): boolean => JSON.stringify(asked).includes(output);

function blockEvents(index: number, content_block: object, ...deltas: object[]): Event[] {
  return [
    { type: "content_block_start", index, content_block },
    ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
    { type: "content_block_stop", index },
  ];
}

export function scriptedMessage(asked: ProviderRequest, task: Task): Event[] {
  const { model, tools = [] } = asked as { model: string; tools?: { name: string }[] };
  const calls = !isDone(asked, task) && tools.some(({ name }) => name === "Bash");
  const [block, delta] = calls
    ? [
        { type: "tool_use", id: "toolu_1", name: "Bash", input: {} },
        { type: "input_json_delta", partial_json: JSON.stringify({ command: task.command }) },
      ]
    : [
        { type: "text", text: "" },
        { type: "text_delta", text: DONE },
      ];
  const message = { id: `msg_${calls ? 1 : 2}`, type: "message", role: "assistant", model, content: [], usage: USAGE };
  return [
    { type: "message_start", message },
    ...blockEvents(
      0,
      { type: "thinking", thinking: "", signature: "" },
      { type: "thinking_delta", thinking: "Let me think." },
      { type: "signature_delta", signature: REASONING },
    ),
    ...blockEvents(1, block, delta),
    { type: "message_delta", delta: { stop_reason: calls ? "tool_use" : "end_turn" }, usage: USAGE },
    { type: "message_stop" },
  ];
}

export function scriptedResponse(asked: ProviderRequest, task: Task): Event[] {
  const call = { call_id: "call_1", name: "exec_command", arguments: JSON.stringify({ cmd: task.command }) };
  const output = [
    { type: "reasoning", id: "rs_1", summary: [], encrypted_content: REASONING },
    isDone(asked, task)
      ? { type: "message", id: "msg_1", role: "assistant", content: [{ type: "output_text", text: DONE }] }
      : { type: "function_call", ...call },
  ];
  const response = { id: "resp_1", model: asked.model, output, usage: { ...USAGE, total_tokens: 1010 } };
  return [
    { type: "response.created", response: { id: response.id } },
    ...output.map((item, output_index) => ({ type: "response.output_item.done", output_index, item })),
    { type: "response.completed", response },
  ];
}

export function sendEvents(response: ServerResponse, events: readonly Event[]): void {
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of events) response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
  response.end();
}
