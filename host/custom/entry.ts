/** A custom module in the catalog. It is given what a person approved, and nothing else. */
import { decodeJson } from "../../mesh/format.ts";
import type { Blobs } from "../../mesh/mesh.ts";
import type { VersionDocument } from "../../proto/custom-modules.ts";
import type { Documents, Named } from "../../proto/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { type Declaration, shortName } from "../../proto/module/declaration.ts";
import type { CustomSource } from "../../proto/module/runtimes.ts";
import type { Trial } from "../../proto/module/trial.ts";
import { type Entry, entryOf } from "../modules/entry.ts";
import { servingVersion } from "./versions.ts";

/** With no grant and no right: as a trial has it. */
export function bareEntry(documents: Documents, named: Named, source: CustomSource): Entry {
  const { labels, limits } = documents.get("custom-policy") ?? {};
  const entry = entryOf(named, undefined, { ...named, owner: "api", labels, limits }, undefined);
  return { ...entry, spec: { ...entry.spec, source } };
}

export function customEntry(documents: Documents, named: Named): Entry | undefined {
  const version = servingVersion(documents, named);
  if (!version) return undefined;
  const { source, trial, connections = [], dirs = [] } = version;
  const bare = bareEntry(documents, named, source);
  return {
    ...bare,
    spec: { ...bare.spec, grants: { memory: usesMemory(version) } },
    enabled: !documents.get("custom-module", named.workspace, named.name)?.disabled,
    rights: {
      connections: connections.map((each) => (typeof each === "string" ? each : { ...each, allow: [...each.allow] })),
      dirs: [...dirs],
    },
    trial,
  };
}

export async function readTrial(blobs: Blobs, hash: string): Promise<Trial> {
  const stored = await blobs.get(hash);
  if (stored) return decodeJson(stored);
  throw new PcxError("unavailable", `the record of this module's trial (${hash}) is not stored; install it again`);
}

/** What it declared in its trial, so that listing its tools starts nothing. */
export async function approvedDeclaration(blobs: Blobs, trial: string): Promise<Declaration> {
  const { declaration } = await readTrial(blobs, trial);
  return { ...declaration, grants: { memory: usesMemory(declaration) } };
}

/** Its documents are its own, so approving that it uses memory gives the grant to write there. */
function usesMemory({ uses }: Pick<VersionDocument, "uses">): boolean {
  return uses.map(shortName).includes("memory");
}
