// With `workers`, each worker runs the whole module again, and the main thread only passes frames on.
import { type MessagePort, Worker } from "node:worker_threads";
import { decodeFrame, encodeFrame, type Frame } from "../../proto/module/frames.ts";
import { tidyAround } from "./large-messages.ts";
import { FrameServer, type SendFrame } from "./session.ts";
import type { Toolbox } from "./toolbox.ts";

interface Thread {
  readonly worker: Worker;
  calls: number;
}

export function serveAsWorker(toolbox: Toolbox, port: MessagePort): void {
  const server = new FrameServer(toolbox, (frame) => post(port, frame));
  port.on("message", (bytes: ArrayBuffer) => server.receive(frameIn(bytes)));
}

/** Encoded, so that a value which cannot be sent fails its own call. A copy, since the encoder's bytes are pooled. */
function post(to: MessagePort | Worker, frame: Frame): void {
  // Not the array itself: Deno would walk its every index, looking for ports.
  const { buffer } = new Uint8Array(encodeFrame(tidyAround(frame)));
  to.postMessage(buffer, [buffer]);
}

/** As a `Buffer`, or the decoder builds each string piece by piece, at many times its size. */
function frameIn(bytes: ArrayBuffer): Frame {
  return tidyAround(decodeFrame(Buffer.from(bytes)));
}

/** Gives each call to the worker that has the fewest. */
export class ThreadPool {
  readonly #threads: readonly Thread[];
  readonly #send: SendFrame;
  readonly #calls = new Map<number, Thread>();
  /** Each worker numbers its own requests, so they get new numbers on the stream. */
  readonly #requests = new Map<number, { readonly worker: Worker; readonly id: number }>();
  #lastRequest = 0;

  constructor(program: string, count: number, send: SendFrame) {
    this.#send = send;
    this.#threads = Array.from({ length: count }, () => {
      const thread = { worker: new Worker(program), calls: 0 };
      thread.worker
        .on("message", (bytes: ArrayBuffer) => this.#pass(thread, frameIn(bytes)))
        .on("error", (error) => die(error))
        .on("exit", () => die(new Error("a worker exited")));
      return thread;
    });
  }

  receive(frame: Frame): void {
    const { id, call, cancel } = frame;
    if (call) {
      const thread = this.#threads.reduce((best, each) => (each.calls < best.calls ? each : best));
      thread.calls++;
      this.#calls.set(id, thread);
    }
    const thread = call || cancel ? this.#calls.get(id) : undefined;
    const request = call || cancel ? undefined : this.#requests.get(id);
    if (thread) post(thread.worker, frame);
    if (!request) return;
    this.#requests.delete(id);
    post(request.worker, { ...frame, id: request.id });
  }

  #pass(thread: Thread, frame: Frame): void {
    let { id } = frame;
    if (frame.toolCall || frame.event || frame.program) {
      id = this.#lastRequest = (this.#lastRequest + 1) >>> 0;
      this.#requests.set(id, { worker: thread.worker, id: frame.id });
    } else if (!frame.log && this.#calls.delete(id)) thread.calls--;
    this.#send({ ...frame, id });
  }
}

/** The worker's calls would never end. */
function die(error: Error): never {
  console.error(`${error.name}: ${error.message}`);
  process.exit(1);
}
