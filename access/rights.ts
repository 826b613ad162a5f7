import type { CallerSpec, RightsSpec } from "../proto/config/caller.ts";
import type { ConfirmRule } from "../proto/config/connection.ts";
import type { Owner } from "../proto/config/documents.ts";
import { Effect } from "../proto/module/declaration.ts";
import { HostRules } from "./host-rules.ts";
import { PathRules } from "./path-rules.ts";
import { matchesName } from "./wildcards.ts";

const EVERYTHING = ["*"];
const EVERY_PATH = ["* /**"];

/** A caller's own lists, or an admin's: every tool, connection, directory, workflow, agent and public host. */
export function rightsOfCaller(caller: CallerSpec): RightsSpec {
  const { connections, hosts, denyHosts, tools, models, dirs, workflows, agents } = caller;
  const narrowing = { denyHosts, models, private: caller.private };
  if (caller.role !== "admin") return { connections, hosts, tools, dirs, workflows, agents, ...narrowing };
  const all = EVERYTHING;
  return { connections: all, hosts: ["*:*"], tools: all, dirs: all, workflows: all, agents: all, ...narrowing };
}

/** The `confirm` rules of every entry of the sender's that names this connection. They hold for an admin too. */
export function confirmRulesOn({ connections = [] }: RightsSpec, connection: string): ConfirmRule[] {
  return connections.flatMap((right) =>
    typeof right !== "string" && right.confirm && matchesName(right.name, connection) ? right.confirm : [],
  );
}

/** A sender's rights to hosts and connections, compiled for matching. */
export class Rights {
  readonly spec: RightsSpec;
  readonly hosts: HostRules;
  readonly denyHosts: HostRules;
  readonly #connections: readonly { readonly pattern: string; readonly allow: readonly string[] }[];

  constructor(spec: RightsSpec) {
    this.spec = spec;
    this.hosts = new HostRules(spec.hosts ?? [], "web");
    this.denyHosts = new HostRules(spec.denyHosts ?? [], "any");
    this.#connections = (spec.connections ?? []).map((right) =>
      typeof right === "string"
        ? { pattern: right, allow: EVERY_PATH }
        : { pattern: right.name, allow: right.allow ?? EVERY_PATH },
    );
  }

  /** What the sender may ask of a connection: all that its matching entries allow. Undefined if none names it. */
  pathsOn(connection: string): PathRules | undefined {
    return this.#pathsWhere((pattern) => matchesName(pattern, connection));
  }

  /** No pattern gives a reserved connection. Nor does a right that was written through the API, or any admin could grant it. */
  pathsOnReserved(connection: string, callersOwner: Owner | undefined): PathRules | undefined {
    return this.#pathsWhere((pattern) => callersOwner === "file" && pattern === connection);
  }

  #pathsWhere(matches: (pattern: string) => boolean): PathRules | undefined {
    const entries = this.#connections.filter(({ pattern }) => matches(pattern));
    return entries.length > 0 ? new PathRules(entries.flatMap(({ allow }) => allow)) : undefined;
  }
}

const WEAKEST_FIRST: readonly Effect[] = [Effect.READ, Effect.WRITE, Effect.EXTERNAL];

export function isStronger(effect: Effect, than: Effect): boolean {
  return WEAKEST_FIRST.indexOf(effect) > WEAKEST_FIRST.indexOf(than);
}
