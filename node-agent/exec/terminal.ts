import { closeSync, constants, openSync, readFileSync, readSync, writeSync } from "node:fs";
import { Writable } from "node:stream";
import { isatty, ReadStream } from "node:tty";
import { KiB, SECOND } from "../../proto/units.ts";
import { call } from "../sandbox/libc.ts";

const [TIOCGWINSZ, TIOCSWINSZ, TIOCGPTN, TCSANOW, TCSAFLUSH, F_SETFL] = [0x5413, 0x5414, 0x8004_5430, 0, 2, 4];
/** Room for a `struct termios`, whose second word holds the output's flags. */
const [TERMIOS_WORDS, OUTPUT_FLAGS] = [32, 1];
const RETRY_WRITE_MS = 10;
/** A shell sends no signal when it brings a running job to the foreground. */
const LOOK_AGAIN_MS = SECOND / 4;

/** Whether the terminal on standard input is this job's to read. Reading it otherwise would stop the job. */
export function isInForeground(): boolean {
  const [, , group, , , foreground] = readFileSync("/proc/self/stat", "utf8")
    .replace(/^.*\) /s, "")
    .split(" ");
  return foreground === group || foreground === "-1";
}

/**
 * A pseudo-terminal between the user's terminal and the program. The program never holds the user's, so it can neither
 * type into it, nor go on reading it from the background.
 */
export class Terminal {
  readonly path: string;
  /** The program's end. */
  readonly descriptor: number;
  /** Keys go to the program as they are, Ctrl-C and Ctrl-Z too. Otherwise only its output passes through here. */
  readonly isInteractive = isatty(0) && isatty(1);
  readonly #outer: number;
  readonly #master = openSync("/dev/ptmx", constants.O_RDWR | constants.O_NOCTTY);
  readonly #output: ReadStream;
  readonly #screen: NodeJS.WriteStream;
  readonly #timer = setInterval(() => this.attach(), LOOK_AGAIN_MS);
  #saved: Uint32Array | undefined;

  constructor(outer: 1 | 2) {
    this.#outer = outer;
    this.#screen = outer === 1 ? process.stdout : process.stderr;
    const number = new Uint32Array(1);
    call("unlockpt", this.#master);
    call("ioctl", this.#master, TIOCGPTN, number);
    this.path = `/dev/pts/${number[0]}`;
    this.descriptor = openSync(this.path, constants.O_RDWR | constants.O_NOCTTY);
    const modes = modesOf(outer);
    // The user's terminal then stays as it is, and turns line ends itself.
    if (!this.isInteractive) modes[OUTPUT_FLAGS] = 0;
    // In the background, they are those of the shell's line editor.
    if (!this.isInteractive || isInForeground()) call("tcsetattr", this.descriptor, TCSANOW, modes);
    this.resize();

    this.#output = new ReadStream(this.#master).on("error", () => {});
    call("fcntl", this.#master, F_SETFL, constants.O_NONBLOCK);
    this.#output.on("data", (chunk) => this.#screen.write(chunk));
    if (this.isInteractive) {
      const keys = new Writable({ write: (chunk, _, done) => this.#type(chunk, done) });
      process.stdin.on("error", () => {}).pipe(keys);
      process.stdin.pause();
    }
    this.attach();
  }

  resize(): void {
    const size = new Uint16Array(4);
    unlessHungUp(() => {
      call("ioctl", this.#outer, TIOCGWINSZ, size);
      call("ioctl", this.#master, TIOCSWINSZ, size);
    });
  }

  /** Takes the keyboard, if this job is in the foreground. */
  attach(): void {
    if (!this.isInteractive || this.#saved || !isInForeground()) return;
    unlessHungUp(() => {
      this.#saved = modesOf(0);
      const raw = this.#saved.slice();
      call("cfmakeraw", raw);
      call("tcsetattr", 0, TCSANOW, raw);
      this.resize();
      process.stdin.resume();
    });
  }

  /** Gives it back as it was. Unread input goes, since the program may have had the terminal answer into it. */
  detach(): void {
    this.#showRest();
    const saved = this.#saved;
    this.#saved = undefined;
    if (!saved) return;
    process.stdin.pause();
    unlessHungUp(() => call("tcsetattr", 0, TCSAFLUSH, saved));
  }

  close(): void {
    clearInterval(this.#timer);
    closeSync(this.descriptor);
    this.detach();
    this.#output.destroy();
    if (this.isInteractive) process.stdin.destroy();
  }

  #showRest(): void {
    const rest = Buffer.alloc(64 * KiB);
    let length = 0;
    unlessHungUp(() => {
      for (let read = 1; read > 0 && length < rest.length; length += read)
        read = readSync(this.#master, rest, length, rest.length - length, null);
    });
    this.#screen.write(rest.subarray(0, length));
  }

  /** Node's own writes to a terminal block, and a program that echoes a long paste would then wait for ever. */
  #type(keys: Buffer, done: () => void): void {
    let written = 0;
    if (this.#output.destroyed) return;
    unlessHungUp(() => (written = writeSync(this.#master, keys)));
    if (written === keys.length) done();
    else setTimeout(() => this.#type(keys.subarray(written), done), RETRY_WRITE_MS);
  }
}

function modesOf(descriptor: number): Uint32Array {
  const modes = new Uint32Array(TERMIOS_WORDS);
  call("tcgetattr", descriptor, modes);
  return modes;
}

/** A terminal that has gone, or that has nothing more for now, is no failure. */
function unlessHungUp(use: () => unknown): void {
  try {
    use();
  } catch (error) {
    if (!["EIO", "ENOTTY", "EAGAIN"].includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
  }
}
