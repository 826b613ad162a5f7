/** An OpenAPI description: its operations by name, and what its references point to. */
import $RefParser, { type $Refs } from "@apidevtools/json-schema-ref-parser";
import { matchesName } from "../../../access/wildcards.ts";
import { PcxError } from "../../../proto/failure.ts";
import { isObject, type JsonObject } from "../../../proto/module/json.ts";
import { MAX_OPERATIONS } from "../../../proto/module/openapi.ts";
import { toolNamesFor } from "../../../proto/module/tool-names.ts";
import { suggestion } from "../../../proto/validation.ts";

const METHODS = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];

/** Why one operation cannot be a tool. The others are not affected. */
export class Inexpressible extends Error {}

export interface Operation {
  /** Its `operationId`, or else its method and path. */
  readonly id: string;
  readonly tool: string;
  /** In small letters, as the description has it. */
  readonly method: string;
  readonly path: string;
  readonly pathItem: Record<string, unknown>;
}

export class Description {
  readonly document: JsonObject;
  readonly operations: readonly Operation[];
  readonly #refs: $Refs;

  static async of(document: unknown): Promise<Description> {
    if (!isObject(document) || !/^3(\.[01](\.|$)|$)/.test(String(document.openapi))) {
      const advice = isObject(document) && document.swagger ? "convert it from Swagger 2" : "check its openapi key";
      throw new PcxError("invalid", `is not a description in OpenAPI 3.0 or 3.1; ${advice}`);
    }
    return new Description(document as JsonObject, await refsOf(document));
  }

  private constructor(document: JsonObject, refs: $Refs) {
    this.document = document;
    this.#refs = refs;
    const paths = Object.entries(isObject(document.paths) ? document.paths : {});
    const found = paths.flatMap(([path, written]) => (path.startsWith("/") ? this.#operationsAt(path, written) : []));
    const tools = toolNamesFor(found.map(({ id }) => id));
    this.operations = found.map((operation, at) => ({ ...operation, tool: tools[at] as string }));
  }

  /** The value itself, or what it refers to. */
  resolve(value: unknown): unknown {
    if (!isObject(value) || typeof value.$ref !== "string") return value;
    const { $ref, ...siblings } = value;
    // A vendor's file could otherwise copy any file of this machine into what a model reads.
    if (!$ref.startsWith("#/"))
      throw new Inexpressible(`it refers to ${$ref}, outside the description; bundle the description into one file`);
    const target = this.#refs.exists($ref) ? this.#refs.get($ref) : undefined;
    if (target === undefined || (isObject(target) && typeof target.$ref === "string"))
      throw new Inexpressible(`it refers to ${$ref}, which leads nowhere`);
    return isObject(target) ? { ...target, ...siblings } : target;
  }

  /** Those whose id or tool name fits. A pattern that fits none is a mistake. */
  matching(pattern: string): Operation[] {
    const fitting = this.operations.filter((operation) => fits(pattern, operation));
    if (fitting.length > 0) return fitting;
    const ids = this.operations.map(({ id }) => id);
    const meant = suggestion(pattern, ids);
    const advice = meant ? `did you mean ${meant}?` : "name an operationId of the description";
    throw new PcxError("invalid", `has no operation ${pattern}; ${advice}`);
  }

  choose(patterns: readonly string[]): Operation[] {
    const chosen = new Set(patterns.flatMap((pattern) => this.matching(pattern)));
    if (chosen.size > MAX_OPERATIONS)
      throw new PcxError("invalid", `has ${chosen.size} operations that are chosen; choose at most ${MAX_OPERATIONS}`);
    return [...chosen];
  }

  /** A small description that gives the same tools. Of the other operations it keeps only the names. */
  async excerpt(patterns: readonly string[]): Promise<JsonObject> {
    const chosen = new Set(this.choose(patterns));
    const paths: Record<string, Record<string, unknown>> = {};
    for (const operation of this.operations) {
      const { id, method, path, pathItem } = operation;
      const { parameters, servers, [method]: whole } = pathItem;
      const kept = chosen.has(operation) ? { parameters, servers, [method]: whole } : { [method]: { operationId: id } };
      paths[path] = { ...paths[path], ...kept };
    }
    const { openapi, info, servers } = this.document;
    const excerpt = withoutExamples({ openapi, info, servers, paths }) as JsonObject;
    const refs = await refsOf(excerpt);
    // The set grows while it is walked.
    const needed = new Set(referencesIn(excerpt));
    for (const $ref of needed) {
      if (!this.#refs.exists($ref)) continue;
      const target = withoutExamples(this.#refs.get($ref));
      refs.set($ref, target as Parameters<$Refs["set"]>[1]);
      for (const further of referencesIn(target)) needed.add(further);
    }
    return excerpt;
  }

  #operationsAt(path: string, written: unknown): Omit<Operation, "tool">[] {
    let pathItem: unknown;
    try {
      pathItem = this.resolve(written);
    } catch (error) {
      throw new PcxError("invalid", `has a path, ${path}, that cannot be read: ${(error as Error).message}`);
    }
    if (!isObject(pathItem)) return [];
    return METHODS.flatMap((method) => {
      const operation = pathItem[method];
      if (!isObject(operation)) return [];
      const id = String(operation.operationId ?? `${method}${path.replace(/[{}]/g, "")}`);
      return { id, method, path, pathItem };
    });
  }
}

export function fits(pattern: string, { id, tool }: Pick<Operation, "id" | "tool">): boolean {
  return matchesName(pattern, id) || matchesName(pattern, tool);
}

function refsOf(document: object): Promise<$Refs> {
  return $RefParser.resolve(document, { resolve: { external: false } });
}

/** A copy. Examples are most of a large description. A field that is itself called `examples` stays. */
function withoutExamples(value: unknown, holdsNames = false): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutExamples(item));
  if (!isObject(value)) return value;
  const kept = Object.entries(value).filter(
    ([key, item]) => item !== undefined && (holdsNames || !/^examples?$/.test(key)),
  );
  return Object.fromEntries(
    kept.map(([key, item]) => [key, withoutExamples(item, !holdsNames && key === "properties")]),
  );
}

function referencesIn(value: unknown): string[] {
  if (!(value instanceof Object)) return [];
  return Object.entries(value).flatMap(([key, item]) =>
    key === "$ref" && typeof item === "string" ? (item.startsWith("#/") ? [item] : []) : referencesIn(item),
  );
}
