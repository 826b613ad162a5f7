/** The chosen operations of a description, as a module's tools. */
import { hash } from "node:crypto";
import { z } from "zod";
import { PcxError } from "../../../proto/failure.ts";
import { isJsonNumber, stringifyJson } from "../../../proto/json.ts";
import type { ModuleShape } from "../../../proto/module/config.ts";
import { type Declaration, Effect, type ToolDeclaration } from "../../../proto/module/declaration.ts";
import { isObject, type Json, type JsonObject } from "../../../proto/module/json.ts";
import { MAX_DECLARATION_BYTES } from "../../../proto/module/parse-declaration.ts";
import { MiB } from "../../../proto/units.ts";
import { parse } from "../../../proto/validation.ts";
import { Description, fits, Inexpressible, type Operation } from "./description.ts";
import { formOf, type ToolForm } from "./operation.ts";
import { type OperationRequest, requestOf } from "./request.ts";

/** High enough that the connection's own limits always apply first. */
const CONCURRENCY = 20_000;

interface OperationTool {
  readonly operation: Operation;
  readonly form: ToolForm;
  /** Made at the first call. */
  check?: z.ZodType;
}

export interface ApiChoice extends Pick<ModuleShape, "effect"> {
  readonly name: string;
  readonly operations: readonly string[];
}

export class ApiTools {
  readonly declaration: Declaration;
  /** A line for each chosen operation that is no tool, with the reason. */
  readonly leftOut: string[] = [];
  readonly #operations: readonly Operation[];
  readonly #tools = new Map<string, OperationTool>();

  /** Fails as `invalid`, in words that follow the description's name. */
  static async of(document: unknown, choice: ApiChoice): Promise<ApiTools> {
    return new ApiTools(await Description.of(document), choice);
  }

  private constructor(description: Description, { name, operations, effect }: ApiChoice) {
    this.#operations = description.operations;
    const withheld: string[] = [];
    for (const operation of description.choose(operations)) {
      try {
        if (this.#operations.some((other) => other !== operation && other.tool === operation.tool))
          throw new Inexpressible("another operation has the same id");
        this.#tools.set(operation.tool, { operation, form: formOf(description, operation) });
      } catch (error) {
        if (!(error instanceof Inexpressible)) throw error;
        withheld.push(operation.tool);
        this.leftOut.push(`${operation.id} is left out, because ${error.message}`);
      }
    }
    if (this.#tools.size === 0) throw new PcxError("invalid", `gives no tool: ${this.leftOut.join("; ")}`);

    // A misspelt name would leave a tool with another effect than was meant.
    if (typeof effect === "object") for (const pattern of Object.keys(effect)) description.matching(pattern);

    const { title, version } = (description.document.info ?? {}) as JsonObject;
    const tools = Array.from(this.#tools.values(), (tool) => declare(name, tool, effectOf(effect, tool.operation)));
    if (Buffer.byteLength(stringifyJson(tools)) > MAX_DECLARATION_BYTES)
      throw new PcxError("invalid", `gives over ${MAX_DECLARATION_BYTES / MiB} MB of tools; choose fewer operations`);
    this.declaration = {
      id: name,
      version: /\w[\w.+-]{0,63}/.exec(String(version ?? ""))?.[0] ?? "0",
      description: `Operations of ${String(title ?? "an API").slice(0, 200)}.`,
      concurrency: CONCURRENCY,
      tools,
      events: [],
      grants: {},
      uses: [],
      settings: { type: "object", properties: {}, required: [], additionalProperties: false },
      withheld: withheld.length > 0 ? { tools: withheld, why: this.leftOut.join("; ") } : undefined,
    };
  }

  /** Fails as `invalid`, naming each argument that is wrong. */
  requestFor(name: string, input: Json): OperationRequest {
    const tool = this.#tools.get(name) as OperationTool;
    // As for any tool, null stands for an argument that is left out.
    const given = isObject(input)
      ? Object.fromEntries(Object.entries(input).filter(([, value]) => value !== null))
      : input;
    tool.check ??= z.fromJSONSchema(tool.form.input as z.core.JSONSchema.JSONSchema);
    parse(tool.check, inDoubles(given as Json));
    return requestOf(tool.operation, tool.form, given as JsonObject, this.#operations);
  }
}

function declare(module: string, { operation, form }: OperationTool, effect: Effect): ToolDeclaration {
  const properties = {
    status: { type: "integer" },
    headers: { type: "object", additionalProperties: { type: "string" }, description: "By their names in lower case." },
    body: form.reply,
    next: { description: "The path of the next page, from the Link header, or null." },
  };
  return {
    name: operation.tool,
    rpc: `/openapi.Operations/${hash("sha256", `${module}.${operation.tool}`)}`,
    description: form.description,
    effect,
    idempotent: false,
    reach: [],
    input: form.input,
    output: { type: "object", properties },
    operation: `${operation.method.toUpperCase()} ${operation.path}`,
  };
}

/** Of the patterns that fit, the first decides. Only a GET can be a read. */
function effectOf(effect: ModuleShape["effect"] = Effect.EXTERNAL, operation: Operation): Effect {
  const rules = typeof effect === "string" ? [["*", effect] as const] : Object.entries(effect);
  const [pattern = "*", given] = rules.find(([each]) => fits(each, operation)) ?? [];
  if (given !== Effect.READ) return Effect.EXTERNAL;
  if (operation.method === "get") return Effect.READ;
  if (pattern.includes("*")) return Effect.EXTERNAL;
  const method = operation.method.toUpperCase();
  throw new PcxError(
    "invalid",
    `has ${operation.id} as a ${method}, and only a GET can be a read; remove it from effect`,
  );
}

/** For the check alone, which knows no other numbers. The request keeps every digit. */
function inDoubles(value: Json): unknown {
  if (isJsonNumber(value))
    return Math.max(-Number.MAX_SAFE_INTEGER, Math.min(Number.MAX_SAFE_INTEGER, Number(`${value}`)));
  if (Array.isArray(value)) return value.map(inDoubles);
  if (!isObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, inDoubles(item as Json)]));
}
