/** From a tool's arguments to the request that its operation describes. */
import { PcxError } from "../../../proto/failure.ts";
import { stringifyJson } from "../../../proto/json.ts";
import { isObject, type Json, type JsonObject } from "../../../proto/module/json.ts";
import type { Operation } from "./description.ts";
import type { Body, Parameter, ToolForm } from "./operation.ts";

const DELIMITERS: Readonly<Record<string, string>> = { spaceDelimited: "%20", pipeDelimited: "%7C" };
const VARIABLE = /\{([^}]+)\}/g;

/** As `http.request` takes it. */
export type OperationRequest = JsonObject & { readonly method: string; readonly path: string };

/** The arguments have been checked against the form's schema. `others` are the description's operations. */
export function requestOf(
  operation: Operation,
  { parameters, body, accept }: ToolForm,
  input: JsonObject,
  others: readonly Operation[],
): OperationRequest {
  const given = (place: Parameter["in"]): [Parameter, Json][] =>
    parameters.flatMap((parameter) => {
      const value = parameter.in === place ? input[parameter.argument] : undefined;
      if (value === undefined) return [];
      return [[parameter, parameter.style === "json" ? stringifyJson(value) : value]];
    });
  const steps = new Map(given("path").map(([parameter, value]) => [parameter.name, stepOf(parameter, value)]));
  const path = operation.path.replace(VARIABLE, (_, name: string) => steps.get(name) as string);
  requireOwnPath(operation, path, others);
  const query = given("query").flatMap(([parameter, value]) => pairsOf(parameter, value));
  const headers = given("header").map(([{ name, explode }, value]) => [name, itemsOf(value, explode, textOf).join()]);
  const content = body && input.body !== undefined ? contentOf(body, input.body) : undefined;
  return {
    method: operation.method.toUpperCase(),
    path: query.length > 0 ? `${path}?${query.join("&")}` : path,
    headers: {
      ...Object.fromEntries(headers),
      ...(accept && { accept }),
      ...(content && { "content-type": body?.contentType }),
    },
    ...content,
  };
}

function stepOf({ argument, explode }: Parameter, value: Json): string {
  const step = itemsOf(value, explode, encode).join();
  // A server would drop such a step, and so reach another operation.
  if (/^\.{0,2}$/.test(step))
    throw new PcxError("invalid", `${argument}: is part of the path, so it cannot be "${step}"`);
  return step;
}

/** With an id of `export`, `/orders/{id}` would reach `/orders/export`, which the caller may have no right to. */
function requireOwnPath({ method, path: template }: Operation, path: string, others: readonly Operation[]): void {
  const own = template.split("/");
  const steps = path.toLowerCase().split("/");
  const isFixed = (step = ""): boolean => !step.includes("{");
  const rival = others.find((other) => {
    const theirs = other.method === method ? other.path.toLowerCase().split("/") : [];
    if (theirs.length !== steps.length || theirs.some((step, at) => isFixed(step) && step !== steps[at])) return false;
    // Routers prefer the path whose first difference is a fixed step.
    const first = theirs.findIndex((step, at) => isFixed(step) !== isFixed(own[at]));
    return first >= 0 && isFixed(theirs[first]);
  });
  if (rival) throw new PcxError("invalid", `${path} is the path of another operation, ${rival.id}; give another value`);
}

function pairsOf({ name, style, explode }: Parameter, value: Json): string[] {
  if (style === "deepObject") return nestedPairsOf(encode(name), value);
  if (!explode) return [`${encode(name)}=${itemsOf(value, false, encode).join(DELIMITERS[style] ?? ",")}`];
  return isObject(value)
    ? itemsOf(value, true, encode)
    : itemsOf(value, true, encode).map((item) => `${encode(name)}=${item}`);
}

/** `a[b][0]=c`, as Rails, PHP and Stripe read it. */
function nestedPairsOf(name: string, value: Json): string[] {
  if (!isObject(value) && !Array.isArray(value)) return [`${name}=${encode(value)}`];
  return Object.entries(value).flatMap(([key, item]) => nestedPairsOf(`${name}%5B${encode(key)}%5D`, item as Json));
}

function itemsOf(value: Json, explode: boolean, write: (item: Json) => string): string[] {
  if (!isObject(value)) return (Array.isArray(value) ? value : [value]).map(write);
  const entries = Object.entries(value as JsonObject).map((entry) => entry.map(write));
  return explode ? entries.map((entry) => entry.join("=")) : entries.flat();
}

function contentOf({ encoding, inBrackets }: Body, value: Json): JsonObject {
  if (encoding === "bytes") return { bytes: value };
  if (encoding !== "form") return { body: encoding === "json" ? stringifyJson(value) : value };
  if (!isObject(value)) throw new PcxError("invalid", "body: must be a mapping of the form's fields");
  const pairs = Object.entries(value as JsonObject).flatMap(([name, field]) => {
    const isNested = inBrackets.includes(name) || [field].flat().some(isObject);
    return isNested
      ? nestedPairsOf(encode(name), field)
      : [field].flat().map((item) => `${encode(name)}=${encode(item)}`);
  });
  return { body: pairs.join("&") };
}

function textOf(value: Json): string {
  return typeof value === "string" ? value : value === null ? "" : stringifyJson(value);
}

function encode(value: Json): string {
  // The round trip replaces half of a surrogate pair, which has no encoding.
  return encodeURIComponent(Buffer.from(textOf(value)).toString());
}
