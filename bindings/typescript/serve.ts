import { fstatSync } from "node:fs";
import { Socket } from "node:net";
import { Server, ServerCredentials, type ServerDuplexStream } from "@grpc/grpc-js";
import { failureOf, PcxError } from "../../proto/failure.ts";
import type { StartedCall } from "../../proto/module/call-gate.ts";
import {
  decodeFrame,
  encodeFrame,
  type Frame,
  MAX_FRAME_BYTES,
  MODULE_SOCKET_FD,
  type ProgramResult,
  SERVE_PATH,
} from "../../proto/module/frames.ts";
import { type Json, toJsonText } from "../../proto/module/json.ts";
import { MiB } from "../../proto/units.ts";
import { collectGarbage, LARGE_BYTES, noteLargeSend } from "./large-messages.ts";
import type { Outside } from "./live-call.ts";
import type { Toolbox } from "./toolbox.ts";

type Stream = ServerDuplexStream<Frame, Buffer>;
type Printer = { readonly _handle?: { setBlocking(blocking: boolean): void } };

/** Serves module.proto until the node agent hangs up, and then ends the process. */
export function serve(toolbox: Toolbox): void {
  if (!fstatSync(MODULE_SOCKET_FD).isSocket()) {
    throw new Error("a module is started by pcx: name its folder under modules: in pcx.yaml");
  }
  // Otherwise Node queues what is printed: a flood would fill the module's memory, and last words would be lost.
  for (const stream of [process.stdout, process.stderr]) (stream as Printer)._handle?.setBlocking(true);
  const server = new Server({
    "grpc.max_receive_message_length": MAX_FRAME_BYTES,
    "grpc.enable_channelz": 0,
    "grpc-node.flow_control_window": 4 * MiB,
  });
  const onStream = (stream: Stream): void => new Session(toolbox, stream).open();
  server.register(SERVE_PATH, onStream, (bytes: Buffer) => bytes, decodeFrame, "bidi");
  const socket = new Socket({ fd: MODULE_SOCKET_FD }).on("close", () => process.exit());
  server.createConnectionInjector(ServerCredentials.createInsecure()).injectConnection(socket);
}

class Session {
  readonly #toolbox: Toolbox;
  readonly #stream: Stream;
  readonly #calls = new Map<number, StartedCall>();
  readonly #requests = new Map<number, (answer: Frame) => void>();
  #lastRequest = 0;

  constructor(toolbox: Toolbox, stream: Stream) {
    this.#toolbox = toolbox;
    this.#stream = stream;
  }

  open(): void {
    this.#stream.on("data", (frame: Frame) => this.#receive(frame)).on("end", () => process.exit());
    this.#send({ id: 0, declaration: JSON.stringify(this.#toolbox.declare()) });
  }

  #send(frame: Frame): void {
    const large = ((frame.output ?? frame.toolCall?.input)?.length ?? 0) > LARGE_BYTES;
    if (large) collectGarbage();
    // Encoded here, so that a value which cannot be sent fails its own call and not the stream.
    const bytes = encodeFrame(frame);
    if (large) noteLargeSend(new Promise((resolve) => this.#stream.write(bytes, resolve)));
    else this.#stream.write(bytes);
  }

  #receive(frame: Frame): void {
    const { id, call, cancel } = frame;
    if (((call?.input ?? frame.output)?.length ?? 0) > LARGE_BYTES) {
      collectGarbage();
      setImmediate(collectGarbage);
    }
    if (call) void this.#answer(id, call);
    else if (cancel) this.#calls.get(id)?.cancel(new PcxError(cancel.code, cancel.detail));
    else this.#requests.get(id)?.(frame);
  }

  async #answer(id: number, { tool, input, context, directories }: NonNullable<Frame["call"]>): Promise<void> {
    try {
      const call = { tool, input: JSON.parse(input), context: JSON.parse(context) };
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
        this.#send({ id: 0, parent, log: { level, message, fields: fields && JSON.stringify(fields) } }),
    };
  }

  async #request<Answer = Json>(request: Omit<Frame, "id">): Promise<Answer> {
    this.#lastRequest = (this.#lastRequest + 1) >>> 0;
    const id = this.#lastRequest;
    this.#send({ id, ...request });
    const { output = "null", failure } = await new Promise<Frame>((resolve) => this.#requests.set(id, resolve));
    this.#requests.delete(id);
    if (failure) throw new PcxError(failure.code, failure.detail);
    return JSON.parse(output);
  }
}
