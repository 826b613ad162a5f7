import { z } from "zod";
import { Caller, Connection, Difference, Identity, TokenInfo, Workspace } from "../../proto/api/admin.ts";
import { Approval, Ask, Decision } from "../../proto/api/approvals.ts";
import { ModuleInfo, Tool } from "../../proto/api/tools.ts";
import { Auth } from "../../proto/config/connection.ts";
import { Limits } from "../../proto/config/limits.ts";
import { DeclaredConnection } from "../../proto/config/templates.ts";
import { describeAsWritten } from "../../proto/models/providers.ts";
import { Budgets } from "../../proto/models/spec.ts";
import { ModuleConfig } from "../../proto/module/config.ts";
import { Run, RunSummary, Workflow } from "../../proto/workflow/api.ts";

type Schema = z.core.JSONSchema.BaseSchema;
export type SchemaSide = "input" | "output";

/** Those that stand in several places. A generated client gets a type of this name. */
const NAMES = new Map<unknown, string>(
  Object.entries({
    ...{ Auth, Budgets, Caller, Connection, DeclaredConnection, Identity, Limits, TokenInfo, Workspace },
    ...{ Approval, Ask, Decision, Difference, ModuleConfig, ModuleInfo, Run, RunSummary, Tool, Workflow },
  }).map(([name, schema]) => [schema, name]),
);

/** Makes the JSON Schemas of one OpenAPI document, and gathers those that they refer to. */
export class Schemas {
  readonly named: Record<string, Schema> = {};

  of(schema: z.ZodType, io: SchemaSide): Schema {
    const { $schema: _, ...rest } = z.toJSONSchema(schema, {
      io,
      unrepresentable: "any",
      override: ({ zodSchema, jsonSchema }) => {
        if (io === "input") describeAsWritten(jsonSchema);
        // A later pcx may answer with more, and a client that was made from this document must go on working.
        else if (jsonSchema.additionalProperties === false) delete jsonSchema.additionalProperties;
        const name = NAMES.get(zodSchema);
        if (name) this.#moveOut(jsonSchema, io === "input" ? `${name}Input` : name);
      },
    });
    return rest;
  }

  #moveOut(schema: Schema, name: string): void {
    this.named[name] = { ...schema };
    for (const key of Object.keys(schema)) delete schema[key];
    schema.$ref = `#/components/schemas/${name}`;
  }
}
