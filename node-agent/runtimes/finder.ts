import { existsSync } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";
import { isOutOfDescriptors } from "../../platform/descriptors.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import type { RuntimeName, RuntimesReport } from "../../proto/module/runtimes.ts";
import { SECOND } from "../../proto/units.ts";
import { deno } from "./deno/deno.ts";
import { python } from "./python/python.ts";
import type { Runtime, RuntimeSearch } from "./runtime.ts";

const LOOK_EVERY_MS = 2 * SECOND;
const MAX_REASON_CHARACTERS = 500;

type Environment = Readonly<Record<string, string | undefined>>;

/** This machine's runtimes. One that is installed while the node runs is found too. */
export class Runtimes {
  readonly #finders;

  constructor(environment: Environment) {
    this.#finders = { deno: new Finder(deno, environment), python: new Finder(python, environment) };
  }

  async look(): Promise<void> {
    await Promise.all(Object.values(this.#finders).map((finder) => finder.look()));
  }

  report(): RuntimesReport {
    return { deno: this.#finders.deno.report(), python: this.#finders.python.report() };
  }

  /** What no grant may let a module write to. */
  paths(): string[] {
    return Object.values(this.#finders).flatMap(({ found }) => (found ? [found.program, ...found.libraries] : []));
  }

  async get(name: RuntimeName): Promise<Runtime> {
    const finder = this.#finders[name];
    await finder.look();
    if (!finder.found) throw new PcxError("unavailable", finder.missing);
    return finder.found;
  }
}

class Finder<Report> {
  found: Runtime<Report> | undefined;
  missing = "";
  readonly #search: RuntimeSearch<Report>;
  readonly #environment: Environment;
  #last: { readonly candidates: string; readonly done: Promise<void> } | undefined;
  #lookedAt = 0;

  constructor(search: RuntimeSearch<Report>, environment: Environment) {
    this.#search = search;
    this.#environment = environment;
  }

  report(): Report | { missing: string } {
    if (!this.found && performance.now() - this.#lookedAt > LOOK_EVERY_MS) void this.look();
    return this.found?.report ?? { missing: this.missing };
  }

  /** Starts a program only when there is a new one to try. */
  async look(): Promise<void> {
    if (this.found && existsSync(this.found.program)) return;
    this.#lookedAt = performance.now();
    const programs = this.#candidates().filter(existsSync);
    const candidates = programs.join(delimiter);
    if (this.found || this.#last?.candidates !== candidates) this.#last = { candidates, done: this.#try(programs) };
    await this.#last.done;
  }

  #candidates(): string[] {
    const { [this.#search.variable]: named, PATH = "" } = this.#environment;
    const folders = PATH.split(delimiter).filter(isAbsolute);
    return named ? [named] : this.#search.names.flatMap((name) => folders.map((folder) => join(folder, name)));
  }

  async #try(programs: readonly string[]): Promise<void> {
    const { variable, needed, howToGet, open } = this.#search;
    const named = this.#environment[variable];
    let reason = named ? ` (${variable} names ${named}, which does not exist)` : "";
    this.found = undefined;
    for (const program of programs) {
      try {
        this.found = await open(program);
        return;
      } catch (error) {
        // That says nothing of the program, so the next look tries it again.
        if (isOutOfDescriptors(error)) this.#last = undefined;
        reason = ` (${program}: ${messageOf(error).split("\n")[0]})`;
      }
    }
    this.missing = `${needed} is not installed${reason.slice(0, MAX_REASON_CHARACTERS)}; ${howToGet}, or set ${variable} to its path`;
  }
}
