import type { Named } from "../proto/config/documents.ts";
import { stringifyJson } from "../proto/json.ts";
import { type LogLine, UndeliveredError } from "../proto/module/call.ts";
import type { ModuleSpec } from "../proto/module/spec.ts";
import { SECOND } from "../proto/units.ts";
import { type LaunchSite, launch } from "./launch.ts";
import { type ModuleStatus, Supervisor } from "./supervisor.ts";

export const MAX_MODULES = 256;
/** A host starts a custom module's next version just before it sends that one calls. */
const STANDBY_MS = 30 * SECOND;

/** A node's modules. Each workspace's module has one current spec; the process of any other ends with its last call. */
export class Supervisors {
  readonly #site: LaunchSite;
  readonly #log: (spec: ModuleSpec, line: LogLine) => void;
  readonly #keys = new WeakMap<ModuleSpec, { readonly spec: string; readonly module: string }>();
  readonly #bySpec = new Map<string, Supervisor>();
  readonly #current = new Map<string, Supervisor>();
  readonly #leaving = new Set<Promise<void>>();

  constructor(site: LaunchSite, log: (spec: ModuleSpec, line: LogLine) => void) {
    this.#site = site;
    this.#log = log;
  }

  /** Only a call makes its spec the current one: describing the next version disturbs no running one. */
  supervisorFor(spec: ModuleSpec, purpose: "call" | "describe"): Supervisor {
    const keys = this.#keysOf(spec);
    const supervisor = this.#bySpec.get(keys.spec) ?? this.#add(spec, keys.spec);
    const current = this.#current.get(keys.module);
    if (current === supervisor) return supervisor;
    const takesOver = purpose === "call" || !current;
    supervisor.setRetired(!takesOver, "custom" in spec.source ? STANDBY_MS : 0);
    if (takesOver) {
      current?.setRetired(true);
      this.#current.set(keys.module, supervisor);
    }
    return supervisor;
  }

  /** So that a process does not keep grants that were taken away until it next happens to be idle. */
  retire({ workspace, name }: Named, current: ModuleSpec | undefined): void {
    const kept = current && this.#keysOf(current).spec;
    for (const [key, supervisor] of this.#bySpec) {
      const { spec } = supervisor;
      if (spec.workspace !== workspace || spec.name !== name || key === kept) continue;
      // Code that a person no longer trusts does not get to finish its calls.
      if (!current && "custom" in spec.source) this.#remove(supervisor, "was stopped, since it was switched off");
      else supervisor.setRetired(true);
    }
  }

  status(): ModuleStatus[] {
    return [...this.#bySpec.values()].map((supervisor) => supervisor.status());
  }

  async stopAll(cause: string): Promise<void> {
    for (const supervisor of this.#bySpec.values()) this.#remove(supervisor, cause);
    await Promise.all(this.#leaving);
  }

  #keysOf(spec: ModuleSpec): { readonly spec: string; readonly module: string } {
    const keys = this.#keys.get(spec) ?? {
      spec: stringifyJson(spec),
      module: JSON.stringify([spec.workspace, spec.name]),
    };
    this.#keys.set(spec, keys);
    return keys;
  }

  #add(spec: ModuleSpec, key: string): Supervisor {
    if (this.#bySpec.size >= MAX_MODULES) {
      const idle = [...this.#bySpec.values()].find((supervisor) => supervisor.idle);
      if (!idle)
        throw new UndeliveredError("overloaded", `the node ${this.#site.node} runs ${MAX_MODULES} modules; add a node`);
      this.#remove(idle, "was stopped to make room for another");
    }
    const log = (line: LogLine): void => this.#log(spec, line);
    const supervisor: Supervisor = new Supervisor(spec, {
      launch: () => launch(this.#site, spec, log),
      log,
      onIdle: () => this.#remove(supervisor, "was stopped, being no longer needed"),
    });
    this.#bySpec.set(key, supervisor);
    return supervisor;
  }

  #remove(supervisor: Supervisor, cause: string): void {
    const keys = this.#keysOf(supervisor.spec);
    this.#bySpec.delete(keys.spec);
    if (this.#current.get(keys.module) === supervisor) this.#current.delete(keys.module);
    const leaving: Promise<void> = supervisor.stop(cause).then(() => void this.#leaving.delete(leaving));
    this.#leaving.add(leaving);
  }
}
