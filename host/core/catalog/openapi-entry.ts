import { decodeJson } from "../../../mesh/format.ts";
import type { Blobs } from "../../../mesh/mesh.ts";
import { lazy } from "../../../platform/descriptors.ts";
import type { ModuleDocument } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { ApiChoice, ApiTools } from "../openapi/tools.ts";

const loadTools = lazy(() => import("../openapi/tools.ts"));

export type LoadApiTools = () => Promise<ApiTools>;

/** Reads the description on first use, and again only if that failed. */
export function apiToolsOf(read: () => Promise<unknown>, choice: ApiChoice): LoadApiTools {
  let loading: Promise<ApiTools> | undefined;
  return () => {
    loading ??= Promise.all([loadTools(), read()])
      .then(([{ ApiTools }, document]) => ApiTools.of(document, choice))
      .catch((error: unknown) => {
        loading = undefined;
        throw error;
      });
    return loading;
  };
}

/** Undefined for any other kind of module. */
export function storedApiToolsOf(blobs: Blobs, { name, effect, openapi }: ModuleDocument): LoadApiTools | undefined {
  if (!openapi) return undefined;
  const read = async (): Promise<unknown> => {
    const stored = await blobs.get(openapi.blob);
    if (stored) return decodeJson(stored);
    throw new PcxError("unavailable", `the description of module ${name} is missing; run \`pcx apply\``);
  };
  return apiToolsOf(read, { name, operations: openapi.operations, effect });
}
