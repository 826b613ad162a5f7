import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync } from "node:fs";
import { appendFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { MiB, SECOND } from "../../proto/units.ts";
import { RUN_FOLDER } from "../seal.ts";
import { becomes } from "../waiting.ts";
import { plugIn } from "./network.ts";

const START_MS = 45 * SECOND;
/** Longer than pcx's `drain`. */
const STOP_MS = 35 * SECOND;
const REFILL_MS = 50;

export interface Program {
  readonly command: readonly string[];
  readonly env?: Readonly<Record<string, string>>;
  /** What it prints once it has started. */
  readonly ready: string;
}

/** A network namespace and a disk, on which one program runs. */
export class Machine {
  readonly name: string;
  readonly address: string;
  readonly disk: string;
  /** All that its program has printed, over every start. */
  output = "";
  /** What its program did unasked: ending, or failing to start or stop. */
  readonly mishaps: string[] = [];
  #program: Program | undefined;
  #child: ChildProcess | undefined;
  #isEnding = false;

  constructor(name: string, index: number, diskBytes: number) {
    this.name = name;
    this.address = plugIn(name, index);
    this.disk = join(RUN_FOLDER, name);
    mkdirSync(this.disk);
    execFileSync("mount", ["-t", "tmpfs", "-o", `size=${diskBytes}`, name, this.disk]);
  }

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  install(program: Program): void {
    this.#program = program;
  }

  async start(): Promise<void> {
    if (this.#child) return;
    const { command, env, ready } = this.#program as Program;
    const from = this.output.length;
    const child = spawn("ip", ["netns", "exec", this.name, ...command], {
      cwd: this.disk,
      // Linux shares the CPU out by session. In one, the whole fleet would get no more than any single busy program.
      detached: true,
      env: { PATH: process.env.PATH, TMPDIR: this.disk, ...env },
    });
    this.#child = child;
    this.#isEnding = false;
    for (const stream of [child.stdout, child.stderr])
      stream.setEncoding("utf8").on("data", (text) => (this.output += text));
    child.on("exit", (code, signal) => {
      this.#child = undefined;
      if (!this.#isEnding) this.mishaps.push(`ended by itself (${signal ?? code}): ${this.output.slice(-300).trim()}`);
    });
    if (!(await becomes(() => this.output.includes(ready, from) || !this.#child, START_MS)))
      this.mishaps.push(`did not start within ${START_MS / SECOND} s`);
  }

  async stop(signal: "SIGTERM" | "SIGKILL"): Promise<void> {
    const child = this.#child;
    if (!child) return;
    this.#isEnding = true;
    child.kill(signal);
    const timer = setTimeout(() => child.kill("SIGKILL"), STOP_MS);
    const [code, ending] = await once(child, "exit");
    clearTimeout(timer);
    if (signal === "SIGTERM" && code !== 0) this.mishaps.push(`did not stop cleanly (${ending ?? code})`);
  }

  /** Returns what thaws it. */
  freeze(): () => void {
    const child = this.#child;
    child?.kill("SIGSTOP");
    return () => child?.kill("SIGCONT");
  }

  /** Lowers its limit to its first free descriptor, so that it can open one only by closing one. Returns what undoes that. */
  starve(): () => void {
    const { pid } = this;
    const prlimit = (...args: string[]): string => execFileSync("prlimit", [`--pid=${pid}`, ...args]).toString();
    const usual = prlimit("--nofile", "--output=SOFT", "--noheadings").trim();
    const open = new Set(readdirSync(`/proc/${pid}/fd`).map(Number));
    let firstFree = 0;
    while (open.has(firstFree)) firstFree++;
    prlimit(`--nofile=${firstFree}:`);
    return () => this.pid === pid && prlimit(`--nofile=${usual}:`);
  }

  /** Takes all the room, and whatever the program frees too, until the returned function is called. */
  async fillDisk(): Promise<() => Promise<void>> {
    const filler = join(this.disk, "filler");
    const block = Buffer.alloc(MiB);
    const takeAll = async (): Promise<void> => {
      try {
        for (;;) await appendFile(filler, block);
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code !== "ENOSPC") throw error;
      }
    };
    await takeAll();
    let isFull = true;
    const keeping = (async () => {
      for (; isFull; await sleep(REFILL_MS)) await takeAll();
    })();
    return async () => {
      isFull = false;
      await keeping;
      await rm(filler);
    };
  }
}
