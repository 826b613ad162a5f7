/** A custom module in the catalog. It is given what a person approved, and nothing else. */

import { isStronger } from "../../../access/rights.ts";
import { decodeJson } from "../../../mesh/format.ts";
import type { Blobs } from "../../../mesh/mesh.ts";
import type { Ask } from "../../../proto/api/approvals.ts";
import type { CustomModuleDocument, VersionDocument } from "../../../proto/api/custom-modules.ts";
import type { Documents, Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { type Declaration, shortName } from "../../../proto/module/declaration.ts";
import type { CustomSource } from "../../../proto/module/runtimes.ts";
import type { Trial } from "../../../proto/module/trial.ts";
import { reachOf } from "./custom-request.ts";
import { currentVersion } from "./custom-versions.ts";
import { type CatalogEntry, type CustomFacts, entryOf } from "./entry.ts";

/** An entry with no grants and no rights, as used for a trial. */
export function bareEntry(documents: Documents, named: Named, source: CustomSource): CatalogEntry {
  const { labels, limits } = documents.get("custom-policy") ?? {};
  const entry = entryOf(named, undefined, { ...named, owner: "api", labels, limits }, undefined);
  return { ...entry, spec: { ...entry.spec, source } };
}

/** With no approved version it is the last that was installed, switched off: a workflow can be checked against that. */
export function customEntry(documents: Documents, module: CustomModuleDocument): CatalogEntry {
  const enabled = module.serving !== undefined && !module.disabled;
  return { ...entryOfVersion(documents, currentVersion(documents, module)), enabled };
}

export function entryOfVersion(documents: Documents, version: VersionDocument): CatalogEntry {
  const { workspace, name, source, trial, connections = [], dirs = [] } = version;
  const bare = bareEntry(documents, { workspace, name }, source);
  return {
    ...bare,
    spec: { ...bare.spec, grants: { memory: usesMemory(version) } },
    rights: {
      connections: connections.map((each) => (typeof each === "string" ? each : { ...each, allow: [...each.allow] })),
      dirs: [...dirs],
    },
    custom: { trial, reach: wholeReach(documents, version) },
  };
}

/** What a module can reach, including through the custom modules that it uses. */
function wholeReach(documents: Documents, top: VersionDocument): Ask[] {
  const reached = new Map([[top.name, top]]);
  // A map's loop also visits what is added to it.
  for (const { uses } of reached.values()) {
    for (const name of uses.filter((used) => !reached.has(used))) {
      const module = documents.get("custom-module", top.workspace, name);
      if (module) reached.set(name, currentVersion(documents, module));
    }
  }
  return [...reached.values()].flatMap(reachOf);
}

export async function readTrial(blobs: Blobs, hash: string): Promise<Trial> {
  const stored = await blobs.get(hash);
  if (stored) return decodeJson(stored);
  throw new PcxError("unavailable", `the record of this module's trial (${hash}) is not stored; install it again`);
}

/** What it declared in its trial, so that listing its tools starts nothing. */
export async function recordedDeclaration(blobs: Blobs, { trial, reach }: CustomFacts): Promise<Declaration> {
  const { declaration } = await readTrial(blobs, trial);
  const tools = declaration.tools.map((tool) => {
    const within = reach.filter(({ effect }) => !effect || !isStronger(effect, tool.effect));
    return { ...tool, through: [...new Set(within.map(({ text }) => text))].sort() };
  });
  return { ...declaration, tools, grants: { memory: usesMemory(declaration) } };
}

/** Its documents are its own, so approving that it uses memory gives the grant to write there. */
function usesMemory({ uses }: Pick<VersionDocument, "uses">): boolean {
  return uses.map(shortName).includes("memory");
}
