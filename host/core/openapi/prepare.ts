import { hasCode, messageOf, PcxError } from "../../../proto/failure.ts";
import type { ModuleConfig } from "../../../proto/module/config.ts";
import type { OpenApiConfig } from "../../../proto/module/openapi.ts";
import { Description } from "./description.ts";
import { ApiTools } from "./tools.ts";

export interface Prepared {
  /** With the chosen part of the description in place of the whole, which can be many megabytes. */
  readonly config: ModuleConfig;
  readonly leftOut: string[];
}

/** Fails as `invalid` unless the description gives the module tools. */
export async function prepareOpenApi(name: string, config: ModuleConfig, whole: unknown): Promise<Prepared> {
  const { connection, operations, file = "the description" } = config.openapi as OpenApiConfig;
  try {
    const document = await (await Description.of(whole)).excerpt(operations);
    const { leftOut } = await ApiTools.of(document, { name, operations, effect: config.effect });
    return {
      config: { ...config, openapi: { connection, operations, document } },
      leftOut: leftOut.map((line) => `modules.${name}: ${line}`),
    };
  } catch (error) {
    throw hasCode(error, "invalid") ? new PcxError("invalid", `modules.${name}: ${file} ${messageOf(error)}`) : error;
  }
}
