import { hash } from "node:crypto";
import { moduleBinding } from "../../../access/module-settings.ts";
import { encodeJson } from "../../../mesh/format.ts";
import type { Mesh } from "../../../mesh/mesh.ts";
import { lazy } from "../../../platform/descriptors.ts";
import type { Documents, Named } from "../../../proto/config/documents.ts";
import { type Manifest, workspacesOf } from "../../../proto/config/manifest.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { ModuleConfig } from "../../../proto/module/config.ts";
import { shortName } from "../../../proto/module/declaration.ts";
import { suggestion } from "../../../proto/validation.ts";
import type { Transaction } from "../store/transaction.ts";
import { type BuiltIns, isOwnModule } from "./entry.ts";
import { keepBlob, preferStored } from "./stored-blobs.ts";

const loadOpenApi = lazy(() => import("../openapi/prepare.ts"));
const loadPackages = lazy(() => import("../../../files/module-package.ts"));

function modulesOf(manifest: Manifest): [name: string, config: ModuleConfig][] {
  return workspacesOf(manifest).flatMap(([, { modules = {} }]) => Object.entries(modules));
}

/** The checks that need no stored configuration. */
export function checkModules(manifest: Manifest, builtIns: BuiltIns): void {
  for (const [id, config] of modulesOf(manifest)) {
    const isOwn = isOwnModule(config);
    const name = shortName(id);
    const refuse = (problem: string): PcxError => new PcxError("invalid", `modules.${id}: ${problem}`);
    if (config.path !== undefined) throw refuse("a host reads no folder; send it packed, as `pcx apply` does");
    if (config.openapi?.file !== undefined) throw refuse("a host reads no file; send the description as document");
    if (isOwn && (builtIns.has(name) || name !== id)) throw refuse("that is a built-in's name; choose another");
    if (isOwn || builtIns.has(name)) continue;
    const meant = suggestion(name, [...builtIns.keys()]);
    throw refuse(
      `there is no such built-in; ${meant ? `did you mean ${meant}?` : "give the path of its folder, or its command"}`,
    );
  }
}

/** Puts the stored package in place of one that holds the same files, so that the module is seen as unchanged. */
export async function reuseStoredPackages(manifest: Manifest, documents: Documents, mesh: Mesh): Promise<void> {
  for (const [workspace, { modules = {} }] of workspacesOf(manifest)) {
    for (const [name, config] of Object.entries(modules)) {
      const stored = documents.get("module", workspace, name)?.package;
      if (config.package === undefined || stored === undefined) continue;
      const packed = await preferStored(mesh, Buffer.from(config.package, "base64"), [stored]);
      modules[name] = { ...config, package: Buffer.from(packed).toString("base64") };
    }
  }
}

/** Checks each OpenAPI description, and keeps only its chosen part. */
export async function excerptDescriptions(manifest: Manifest): Promise<void> {
  for (const [, { modules = {} }] of workspacesOf(manifest)) {
    for (const [name, config] of Object.entries(modules)) {
      if (!config.openapi) continue;
      const { prepareOpenApi } = await loadOpenApi();
      modules[name] = (await prepareOpenApi(name, config, config.openapi.document)).config;
    }
  }
}

/** Before the commit that names them. */
export async function storePackages(manifest: Manifest, mesh: Mesh): Promise<void> {
  for (const [, { package: packed, openapi }] of modulesOf(manifest)) {
    if (openapi) await keepBlob(mesh, encodeJson(openapi.document));
    if (packed === undefined) continue;
    const bytes = Buffer.from(packed, "base64");
    await (await loadPackages()).readPackage(bytes);
    await keepBlob(mesh, bytes);
  }
}

/** All settings are sealed, since only the running module says which are secrets. */
export function putModule(transaction: Transaction, { workspace, name: id }: Named, config: ModuleConfig): void {
  const named = { workspace, name: shortName(id) };
  const { path: _, package: packed, env, settings = env, openapi, ...shape } = config;
  if (transaction.documents.get("custom-module", workspace, named.name))
    throw new PcxError("conflict", `modules.${id}: a custom module has that name; remove it, or choose another`);
  const stored = transaction.documents.get("module", workspace, named.name);
  const secret = settings && transaction.sealUnlessSame(moduleBinding(named), settings, stored?.secret);
  const document = {
    ...named,
    owner: "file",
    ...shape,
    package: packed && hash("sha256", Buffer.from(packed, "base64")),
    openapi: openapi && {
      connection: openapi.connection,
      operations: openapi.operations,
      blob: hash("sha256", encodeJson(openapi.document)),
    },
    secret,
  } as const;
  transaction.put("module", [workspace, named.name], document, secret);
}
