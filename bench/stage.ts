import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { PcxError } from "../proto/failure.ts";
import { KiB, SECOND } from "../proto/units.ts";

const START_MS = 60 * SECOND;
const KEPT_OF_STDERR = 4 * KiB;
const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

export interface Program {
  readonly pid: number;
  /** Waits for its first line of output, which is JSON. */
  announcement<T>(): Promise<T>;
  /** For a program that announces nothing: asks until the answer is yes. */
  until(isReady: () => Promise<boolean>): Promise<void>;
  /** Asks it to end, and waits until it has. */
  stop(): Promise<void>;
}

/** A scratch folder and the programs that run in it. Neither outlives the work, even one that is interrupted. */
export class Stage {
  readonly folder = mkdtempSync(join(tmpdir(), "pcx-bench-"));
  readonly #children: ChildProcess[] = [];

  static async use<T>(work: (stage: Stage) => Promise<T>): Promise<T> {
    const stage = new Stage();
    const clear = (): void => stage.#clear();
    const leave = (signal: NodeJS.Signals): never => process.exit(128 + constants.signals[signal]);
    process.on("exit", clear);
    for (const signal of SIGNALS) process.on(signal, leave);
    try {
      return await work(stage);
    } finally {
      process.off("exit", clear);
      for (const signal of SIGNALS) process.off(signal, leave);
      clear();
    }
  }

  /** Returns the file's path. */
  write(name: string, text: string): string {
    const path = join(this.folder, name);
    writeFileSync(path, text);
    return path;
  }

  /** Given a core, or a list such as `0,1`, the program and all its threads run there alone. */
  start(command: readonly string[], core?: number | string): Program {
    const [file = "", ...args] = core === undefined ? command : ["taskset", "-c", `${core}`, ...command];
    // These would point a pcx at the operator's real fleet.
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("PCX_")));
    const child = spawn(file, args, { cwd: this.folder, env, stdio: ["ignore", "pipe", "pipe"] });
    this.#children.push(child);

    let said = "";
    child.stderr.on("data", (chunk) => (said = `${said}${chunk}`.slice(-KEPT_OF_STDERR)));
    let firstLine: string | undefined;
    createInterface(child.stdout).once("line", (line) => (firstLine = line));
    child.on("error", (error) => (said += error.message));
    let running = true;
    child.on("close", () => (running = false));

    async function until(isReady: () => boolean | Promise<boolean>): Promise<void> {
      const deadline = Date.now() + START_MS;
      while (!(await isReady())) {
        if (!running || Date.now() > deadline)
          throw new PcxError("unavailable", `${command.join(" ")} did not start: ${said.trim() || "it said nothing"}`);
        await sleep(20);
      }
    }
    async function announcement<T>(): Promise<T> {
      await until(() => firstLine !== undefined && running);
      return JSON.parse(firstLine as string);
    }
    async function stop(): Promise<void> {
      if (child.kill()) await once(child, "close");
    }
    return { pid: child.pid ?? 0, announcement, until, stop };
  }

  #clear(): void {
    for (const child of this.#children) child.kill("SIGKILL");
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}
