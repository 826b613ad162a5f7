import { closeSync, fstatSync } from "node:fs";
import { Socket } from "node:net";
import { finished } from "node:stream/promises";
import { isatty } from "node:tty";
import { call, O_CLOEXEC } from "../sandbox/libc.ts";
import type { Plan } from "./plan.ts";
import { isInForeground, Terminal } from "./terminal.ts";

/**
 * The program's standard streams, which are only ever pipes and its own terminal. Through /proc it could open an
 * inherited file again for writing, and an inherited folder or socket would lead out of the namespaces.
 */
export class Stdio {
  readonly descriptors: number[] = [];
  readonly terminal = isatty(1) ? new Terminal(1) : isatty(2) ? new Terminal(2) : undefined;
  readonly #theirs: number[] = [];
  readonly #copies: Promise<unknown>[] = [];
  #input: Socket | undefined;

  constructor() {
    const [output, error] = [fstatSync(1), fstatSync(2)];
    this.descriptors.push(this.#forInput(), this.#forOutput(1));
    // One pipe for both keeps their order.
    const isSame = output.dev === error.dev && output.ino === error.ino;
    this.descriptors.push(isSame ? (this.descriptors[1] as number) : this.#forOutput(2));
  }

  get plan(): Plan["terminal"] {
    const { terminal, descriptors } = this;
    return terminal && { path: terminal.path, descriptor: descriptors.indexOf(terminal.descriptor) };
  }

  /** Call when the program has ended. Resolves once all that it wrote has been passed on. */
  async close(): Promise<void> {
    this.terminal?.close();
    for (const descriptor of this.#theirs) closeSync(descriptor);
    if (this.#input) for (const stream of [this.#input, process.stdin]) stream.destroy();
    await Promise.allSettled(this.#copies);
  }

  #forInput(): number {
    if (this.terminal?.isInteractive) return this.terminal.descriptor;
    if (fstatSync(0).isFIFO()) return 0;
    const [theirs, ours] = newPipe();
    this.#theirs.push(theirs);
    const input = new Socket({ fd: ours, readable: false }).on("error", () => {});
    const close = (): void => input.destroySoon();
    this.#input = input;
    if (isatty(0) && !isInForeground()) close();
    else process.stdin.on("error", close).on("end", close).pipe(input, { end: false });
    return theirs;
  }

  #forOutput(descriptor: 1 | 2): number {
    if (this.terminal && isatty(descriptor)) return this.terminal.descriptor;
    if (fstatSync(descriptor).isFIFO()) return descriptor;
    const [ours, theirs] = newPipe();
    this.#theirs.push(theirs);
    const from = new Socket({ fd: ours, writable: false });
    const to = descriptor === 1 ? process.stdout : process.stderr;
    // The program then meets a broken pipe itself.
    from.pipe(to, { end: false }).on("error", () => from.destroy());
    this.#copies.push(finished(from).catch(() => {}));
    return theirs;
  }
}

/** Node's own are pairs of sockets, on which `> /dev/stderr` fails. */
function newPipe(): [read: number, write: number] {
  const ends = new Int32Array(2);
  call("pipe2", ends, O_CLOEXEC);
  return [ends[0] as number, ends[1] as number];
}
