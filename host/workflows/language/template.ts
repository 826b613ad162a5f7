/** JSON with `${{ expressions }}` in its text. */

import { messageOf, PcxError } from "../../../proto/failure.ts";
import { isJsonNumber, stringifyJson } from "../../../proto/json.ts";
import { isObject, type Json, type JsonObject, MAX_MESSAGE_BYTES } from "../../../proto/module/json.ts";
import type { Path, ValidationError } from "../../../proto/validation.ts";
import { Expression } from "./expression.ts";
import { NO_DESCRIPTORS } from "./watchdog.ts";

/** Aliases can make a short file stand for a huge one. */
export const MAX_NODES = 500_000;

type Part = string | Expression;

export type Template =
  | { readonly kind: "constant"; readonly value: Json }
  | { readonly kind: "text"; readonly parts: readonly Part[] }
  | { readonly kind: "list"; readonly items: readonly Template[] }
  | { readonly kind: "map"; readonly entries: ReadonlyMap<string, Template> };

export type Evaluate = (expression: Expression) => Json;

/** Reads the templates of one file, and notes each expression and each mistake with its place. */
export class TemplateReader {
  readonly errors: ValidationError[] = [];
  readonly found: { readonly expression: Expression; readonly path: Path }[] = [];
  readonly #parsed = new Map<string, Expression>();
  #nodes = 0;

  read(value: Json, path: Path): Template {
    if (++this.#nodes > MAX_NODES) throw new PcxError("too_large", `a workflow holds at most ${MAX_NODES} values`);
    if (Array.isArray(value)) return { kind: "list", items: value.map((item, at) => this.read(item, [...path, at])) };
    if (isObject(value)) {
      const entries = Object.entries(value).map(([key, item]) => [key, this.read(item, [...path, key])] as const);
      return { kind: "map", entries: new Map(entries) };
    }
    if (typeof value !== "string" || !value.includes("${{")) return { kind: "constant", value };
    try {
      const parts = split(value, (text) => this.#parse(text));
      for (const part of parts) if (part instanceof Expression) this.found.push({ expression: part, path });
      return { kind: "text", parts };
    } catch (error) {
      if (error === NO_DESCRIPTORS) throw error;
      this.errors.push({ path, message: messageOf(error) });
      return { kind: "text", parts: [this.#parse("null")] };
    }
  }

  /** For a key whose text is an expression, with or without the braces. */
  readExpression(value: Json, path: Path): Template {
    const isBare = typeof value === "string" && !value.trimStart().startsWith("${{");
    return this.read(isBare ? `\${{ ${value} }}` : value, path);
  }

  #parse(text: string): Expression {
    const expression = this.#parsed.get(text) ?? new Expression(text);
    this.#parsed.set(text, expression);
    return expression;
  }
}

function split(text: string, parse: (text: string) => Expression): Part[] {
  const parts: Part[] = [];
  let from = 0;
  for (let open = text.indexOf("${{"); open >= 0; open = text.indexOf("${{", from)) {
    const close = endOfExpression(text, open + 3);
    parts.push(text.slice(from, open), parse(text.slice(open + 3, close)));
    from = close + 2;
  }
  // A YAML block adds a line break, which must not turn a lone expression's value into text.
  const rest = text.slice(from);
  const isLone = parts.length === 2 && parts[0] === "" && /^\n*$/.test(rest);
  return [...parts, isLone ? "" : rest].filter((part) => part !== "");
}

/** The first `}}` that is in neither a string nor a map. */
function endOfExpression(text: string, from: number): number {
  let depth = 0;
  let quote: string | undefined;
  for (let at = from; at < text.length; at++) {
    const character = text[at];
    if (quote) {
      if (character === "\\") at++;
      else if (character === quote) quote = undefined;
    } else if (character === "'" || character === '"') quote = character;
    else if (character === "{") depth++;
    else if (character === "}" && depth > 0) depth--;
    else if (character === "}" && text[at + 1] === "}") return at;
  }
  throw new PcxError("invalid", "holds a ${{ that no }} closes; check its quotes and braces");
}

/** The expression that is all of the template, if one is. */
export function loneExpression(template: Template): Expression | undefined {
  const [first, second] = template.kind === "text" ? template.parts : [];
  return first instanceof Expression && second === undefined ? first : undefined;
}

/** Its value, unless an expression has a say in it. */
export function constantOf(template: Template): Json | undefined {
  try {
    return render(template, () => {
      throw new Error("not a constant");
    });
  } catch {
    return undefined;
  }
}

/** A lone expression keeps its type. Within text, a value is written out, and a list or map as JSON. */
export function render(template: Template, evaluate: Evaluate): Json {
  if (template.kind === "constant") return template.value;
  if (template.kind === "list") return template.items.map((item) => render(item, evaluate));
  if (template.kind === "map") return renderMap(template.entries, (_, item) => render(item, evaluate));
  const lone = loneExpression(template);
  if (lone) return evaluate(lone);
  let text = "";
  for (const part of template.parts) {
    text += typeof part === "string" ? part : textOf(evaluate(part));
    if (text.length > MAX_MESSAGE_BYTES) throw new PcxError("too_large", "the text is too long for any tool");
  }
  return text;
}

export function renderMap(
  entries: ReadonlyMap<string, Template>,
  each: (key: string, item: Template) => Json,
): JsonObject {
  return Object.fromEntries(Array.from(entries, ([key, item]) => [key, each(key, item)]));
}

export function textOf(value: Json): string {
  return typeof value === "string" ? value : stringifyJson(value);
}

/** A path or URL. Each value is encoded as one piece of data, except one that begins it, which `within` must bound. */
export function renderAddress(template: Template, evaluate: Evaluate): Json {
  if (template.kind !== "text" || loneExpression(template)) return render(template, evaluate);
  let address = "";
  for (const [at, part] of template.parts.entries()) {
    if (typeof part === "string") address += part;
    else address += at === 0 ? textOf(evaluate(part)) : encodePiece(part, evaluate(part), address.includes("?"));
  }
  return address;
}

function encodePiece(expression: Expression, value: Json, inQuery: boolean): string {
  const text = textOf(value);
  // No encoding hides these from a server, which would take them for a shorter path.
  if ((typeof value === "object" && !isJsonNumber(value)) || (!inQuery && /^\.{0,2}$/.test(text))) {
    const gave = typeof value === "object" && value ? "a list or map" : stringifyJson(value);
    throw new PcxError("invalid", `the expression \`${expression.text}\` gave ${gave}, which cannot be part of a URL`);
  }
  // The round trip replaces half of a surrogate pair, which has no encoding.
  return encodeURIComponent(Buffer.from(text).toString());
}
