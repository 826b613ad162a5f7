import type { Signal } from "../platform/signal.ts";
import { PcxError } from "../proto/failure.ts";
import type { Declaration } from "../proto/module/declaration.ts";
import type { ModuleSpec } from "../proto/module/spec.ts";
import { MAX_TEST_OUTPUT_CHARACTERS, type TestRun, TRIAL_MS, type Trial } from "../proto/module/trial.ts";
import { SECOND } from "../proto/units.ts";
import { type LaunchSite, prepareLaunch } from "./launch.ts";
import { type Launched, ModuleProcess } from "./module-process.ts";
import { ranOutOfHeap } from "./runtimes/node.ts";
import { type Bounds, type Confined, describeBound } from "./sandbox/sandbox.ts";

export const MAX_AT_ONCE = 8;
const MAX_LAST_WORDS_CHARACTERS = 8000;
const CANCELLED = "was stopped, since the trial was cancelled";

/** Runs custom modules once, with no call and so no way to another module, to read their declaration and test them. */
export class Trials {
  readonly #site: LaunchSite;
  readonly #timeMs: number;
  readonly #open = new Map<AbortController, Promise<unknown>>();

  constructor(site: LaunchSite, timeMs = TRIAL_MS) {
    this.#site = site;
    this.#timeMs = timeMs;
  }

  run(spec: ModuleSpec, signal: Signal): Promise<Trial> {
    if (!("custom" in spec.source))
      throw new PcxError("invalid", `${spec.name} is no custom module, so it has no trial`);
    if (this.#open.size >= MAX_AT_ONCE) {
      throw new PcxError("overloaded", `the node ${this.#site.node} is trying ${MAX_AT_ONCE} modules; try again soon`);
    }
    const stop = new AbortController();
    signal.addEventListener("abort", () => stop.abort(CANCELLED));
    const trial = this.#try(spec, stop).finally(() => this.#open.delete(stop));
    this.#open.set(stop, trial);
    return trial;
  }

  async stopAll(): Promise<void> {
    for (const stop of this.#open.keys()) stop.abort(CANCELLED);
    await Promise.allSettled(this.#open.values());
  }

  async #try(spec: ModuleSpec, stop: AbortController): Promise<Trial> {
    const { start, startTests, bounds, release } = await prepareLaunch(this.#site, spec).catch(named(spec));
    const timer = setTimeout(
      () => stop.abort(`was stopped, since a trial may take ${this.#timeMs / SECOND} s`),
      this.#timeMs,
    );
    try {
      const printed = new Tail(MAX_LAST_WORDS_CHARACTERS);
      const launched = { ...start(({ message }) => printed.add(`${message}\n`)), release: async () => {} };
      const declaration = await readDeclaration(launched, printed, stop.signal);
      const tests = startTests ? await runTests(startTests(), bounds, stop.signal) : NO_TESTS;
      if (stop.signal.reason === CANCELLED) throw new PcxError("cancelled", `the module ${spec.name} ${CANCELLED}`);
      return { declaration, tests };
    } finally {
      clearTimeout(timer);
      await release();
    }
  }
}

const NO_TESTS: TestRun = { status: "none", output: "" };

function named({ name }: ModuleSpec): (error: unknown) => never {
  return (error) => {
    throw error instanceof PcxError
      ? new PcxError(error.code, `the module ${name} did not start: ${error.message}`)
      : error;
  };
}

async function readDeclaration(launched: Launched, printed: Tail, signal: AbortSignal): Promise<Declaration> {
  const process = new ModuleProcess(launched, () => {});
  onAbort(signal, () => process.stop(signal.reason));
  const declaration = await process.declared;
  if (declaration) process.stop("was stopped, having declared itself");
  const cause = await process.ended;
  if (declaration) return declaration;
  throw new PcxError("invalid", `the module ${launched.name} did not start: it ${cause}\n${printed.text}`.trimEnd());
}

async function runTests(confined: Confined, bounds: Bounds, signal: AbortSignal): Promise<TestRun> {
  const output = new Tail(MAX_TEST_OUTPUT_CHARACTERS);
  for (const stream of [confined.stdout, confined.stderr]) stream.setEncoding("utf8").on("data", output.add);
  confined.stdin.end();
  let running = true;
  onAbort(signal, () => running && confined.kill());
  const { exitCode, launchError, bound } = await confined.ended;
  running = false;
  const exceededBound = bound ?? (exitCode !== 0 && ranOutOfHeap(output.text) ? "memoryBytes" : undefined);
  const cause = exceededBound
    ? describeBound(exceededBound, bounds)
    : launchError
      ? `failed: ${launchError}`
      : signal.reason;
  if (cause) output.add(`\nThe test run ${cause}.\n`);
  return { status: exitCode === 0 && !cause ? "passed" : "failed", output: output.text };
}

function onAbort(signal: AbortSignal, act: () => void): void {
  if (signal.aborted) act();
  else signal.addEventListener("abort", act);
}

/** The end of what was printed, which is where a failure is told. */
class Tail {
  text = "";
  readonly #most: number;

  constructor(most: number) {
    this.#most = most;
  }

  readonly add = (more: string): void => {
    this.text = (this.text + more).slice(-this.#most);
  };
}
