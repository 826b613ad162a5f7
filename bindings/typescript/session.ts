import type { StartedCall } from "../../module-rpc/call-limiter.ts";
import { errorOf, failureOf } from "../../proto/failure.ts";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import type { CallContext } from "../../proto/module/call.ts";
import type { Frame, ProgramResult } from "../../proto/module/frames.ts";
import { type Json, toJsonText } from "../../proto/module/json.ts";
import type { Outside } from "./live-call.ts";
import type { Toolbox } from "./toolbox.ts";

export type SendFrame = (frame: Frame) => void;

/** Answers the node agent's frames on this thread. */
export class FrameServer {
  readonly #toolbox: Toolbox;
  readonly #send: SendFrame;
  readonly #calls = new Map<number, StartedCall>();
  readonly #requests = new Map<number, (answer: Frame) => void>();
  #lastRequest = 0;

  constructor(toolbox: Toolbox, send: SendFrame) {
    this.#toolbox = toolbox;
    this.#send = send;
  }

  receive(frame: Frame): void {
    const { id, call, cancel } = frame;
    if (call) void this.#answer(id, call);
    else if (cancel) this.#calls.get(id)?.cancel(errorOf(cancel));
    else this.#requests.get(id)?.(frame);
  }

  async #answer(id: number, { tool, input, context, directories }: NonNullable<Frame["call"]>): Promise<void> {
    try {
      const call = { tool, input: parseJson<Json>(input), context: parseJson<CallContext>(context) };
      const started = this.#toolbox.start(call, this.#outside(id, directories));
      this.#calls.set(id, started);
      this.#send({ id, output: toJsonText(await started.done, `the reply of ${this.#toolbox.name}.${tool}`) });
    } catch (error) {
      this.#send({ id, failure: failureOf(error) });
    }
    this.#calls.delete(id);
  }

  #outside(parent: number, directories: Outside["directories"]): Outside {
    return {
      directories,
      exec: (program) => this.#request<ProgramResult>({ parent, program }),
      call: ({ input, ...nested }) =>
        this.#request({ parent, toolCall: { ...nested, input: toJsonText(input, `the request to ${nested.tool}`) } }),
      publish: async (name, payload) => {
        await this.#request({ parent, event: { name, payload: toJsonText(payload, `the event ${name}`) } });
      },
      log: ({ level, message, fields }) =>
        this.#send({ id: 0, parent, log: { level, message, fields: fields && stringifyJson(fields) } }),
    };
  }

  async #request<Answer = Json>(request: Omit<Frame, "id">): Promise<Answer> {
    this.#lastRequest = (this.#lastRequest + 1) >>> 0;
    const id = this.#lastRequest;
    this.#send({ id, ...request });
    const { output = "null", failure } = await new Promise<Frame>((resolve) => this.#requests.set(id, resolve));
    this.#requests.delete(id);
    if (failure) throw errorOf(failure);
    return parseJson(output);
  }
}
