/** One operation of a description, as a tool and as the form of its requests. */
import { z } from "zod";
import { HOP_BY_HOP_HEADERS } from "../../../proto/http.ts";
import { isObject, type JsonObject } from "../../../proto/module/json.ts";
import { MAX_DESCRIPTION_LENGTH } from "../../../proto/module/parse-declaration.ts";
import { check, describeValidationError } from "../../../proto/validation.ts";
import { type Description, Inexpressible, type Operation } from "./description.ts";
import { plainSchemaOf } from "./schemas.ts";

const Encoding = z.record(z.string(), z.object({ style: z.string().optional() }));
const Media = z.object({ schema: z.unknown().optional(), encoding: Encoding.optional() });
const Content = z.record(z.string(), Media.nullable());
const Servers = z.array(z.object({ url: z.string() })).optional();
const List = z.array(z.unknown()).default([]);

const OperationObject = z.object({
  summary: z.string().nullish(),
  description: z.string().nullish(),
  parameters: List,
  requestBody: z.unknown().optional(),
  responses: z.record(z.string(), z.unknown()).default({}),
  servers: Servers,
});
const PathItemObject = z.object({ parameters: List, servers: Servers });
const BodyObject = z.object({ required: z.boolean().optional(), content: Content.default({}) });
const ParameterObject = z.object({
  name: z.string().min(1),
  in: z.enum(["path", "query", "header", "cookie"]),
  description: z.string().nullish(),
  required: z.boolean().optional(),
  style: z.string().optional(),
  explode: z.boolean().optional(),
  schema: z.unknown().optional(),
  content: Content.optional(),
});
type ParameterObject = z.infer<typeof ParameterObject>;

/** The first of each list is the default. */
const STYLES = {
  path: ["simple"],
  header: ["simple"],
  query: ["form", "spaceDelimited", "pipeDelimited", "deepObject"],
};
/** OpenAPI says to ignore the first three. The connection or the gateway sets the rest. */
const SET_ELSEWHERE = ["accept", "content-type", "authorization", "host", "content-length", ...HOP_BY_HOP_HEADERS];
const JSON_TYPE = /^application\/([\w.-]+\+)?json\b/i;
/** In order of preference. */
const ENCODINGS = [
  ["json", JSON_TYPE],
  ["form", /^application\/x-www-form-urlencoded\b/i],
  ["text", /^text\/[^*]|[/+]xml\b/i],
  ["bytes", /^(?!multipart\/)[^*]+$/i],
] as const;
const OPAQUE_BODIES = { text: { type: "string" }, bytes: { type: "string", description: "In base64." } };

export interface Parameter {
  /** Its name among the tool's arguments. */
  readonly argument: string;
  readonly name: string;
  readonly in: keyof typeof STYLES;
  /** `json` for one that is sent as JSON text. */
  readonly style: string;
  readonly explode: boolean;
}

export interface Body {
  readonly contentType: string;
  readonly encoding: (typeof ENCODINGS)[number][0];
  /** The fields of a form that are written as `name[key]`. */
  readonly inBrackets: readonly string[];
}

export interface ToolForm {
  readonly description: string;
  readonly input: JsonObject;
  /** Of the body of a successful reply. */
  readonly reply: JsonObject;
  readonly accept: string | undefined;
  readonly parameters: readonly Parameter[];
  readonly body: Body | undefined;
}

interface Argument {
  readonly argument: string;
  readonly schema: JsonObject;
  readonly required: boolean;
}

/** Throws `Inexpressible`. */
export function formOf(description: Description, { method, path, pathItem }: Operation): ToolForm {
  const shared = read(description, PathItemObject, pathItem);
  const operation = read(description, OperationObject, pathItem[method]);
  const [elsewhere] = operation.servers ?? shared.servers ?? [];
  const usual = Servers.safeParse(description.document.servers).data ?? [];
  if (elsewhere && !usual.some(({ url }) => url === elsewhere.url))
    throw new Inexpressible(`it is served from ${elsewhere.url}, apart from the rest of the API`);
  if (/[?#]/.test(path)) throw new Inexpressible("its path holds a ? or #");

  const hasBody = operation.requestBody !== undefined && method !== "get" && method !== "head";
  const body = hasBody ? bodyOf(description, operation.requestBody) : undefined;
  const parameters = parametersOf(
    description,
    [...shared.parameters, ...operation.parameters],
    path,
    body ? ["body"] : [],
  );
  const all: Argument[] = [...parameters, ...(body ? [body] : [])];
  return {
    description:
      [operation.summary, operation.description].filter(Boolean).join("\n\n").slice(0, MAX_DESCRIPTION_LENGTH) ||
      `${method.toUpperCase()} ${path}`,
    input: {
      type: "object",
      properties: Object.fromEntries(all.map(({ argument, schema }) => [argument, schema])),
      required: all.flatMap(({ argument, required }) => (required ? argument : [])),
      additionalProperties: false,
    },
    ...replyOf(description, operation.responses),
    parameters,
    body,
  };
}

function read<T>(description: Description, schema: z.ZodType<T>, written: unknown): T {
  const checked = check(schema, description.resolve(written));
  if (!checked.errors) return checked.value;
  throw new Inexpressible(`it is not valid OpenAPI (${checked.errors.map(describeValidationError)[0]})`);
}

function parametersOf(
  description: Description,
  written: readonly unknown[],
  path: string,
  reserved: readonly string[],
): (Parameter & Argument)[] {
  const inPath = Array.from(path.matchAll(/\{([^}]+)\}/g), ([, name]) => name as string);
  // One that the path names and nobody describes is text. A later one of the same name and place replaces an earlier.
  const undescribed = inPath.map((name): ParameterObject => ({ name, in: "path", schema: { type: "string" } }));
  const described = [...undescribed, ...written.map((each) => read(description, ParameterObject, each))];
  const distinct = [...new Map(described.map((each) => [`${each.in} ${each.name}`, each])).values()];
  const sent = distinct.filter(({ name, in: place, required }) => {
    if (place === "cookie" && required) throw new Inexpressible(`it needs the cookie ${name}`);
    if (place === "header") return !SET_ELSEWHERE.includes(name.toLowerCase());
    return place === "query" || (place === "path" && inPath.includes(name));
  });

  // Model providers refuse other characters in an argument's name, such as those of `filter[status]`.
  const plain = sent.map(({ name }) => name.replace(/[^\w.-]+/g, "_").replace(/^_+(?=.)|(?<=.)_+$/g, ""));
  const taken = [...plain, ...reserved];
  const names = plain.map((name, at) =>
    taken.indexOf(name) === taken.lastIndexOf(name) ? name : `${sent[at]?.in}_${name}`,
  );
  if (new Set(names).size < names.length) throw new Inexpressible("two of its parameters would have one name");
  return sent.map((parameter, at) => parameterOf(description, parameter, names[at] as string));
}

function parameterOf(description: Description, parameter: ParameterObject, argument: string): Parameter & Argument {
  const place = parameter.in as Parameter["in"];
  const { name, style = STYLES[place][0] as string, explode = style === "form", content } = parameter;
  if (!STYLES[place].includes(style)) throw new Inexpressible(`its parameter ${name} has the style ${style}`);
  const schema = plainSchemaOf(description, content ? Object.values(content)[0]?.schema : parameter.schema, "request");
  const words = [parameter.description?.trim(), schema.description].filter(Boolean).join(" ");
  return {
    argument,
    name,
    in: place,
    style: Object.keys(content ?? {}).some((type) => JSON_TYPE.test(type)) ? "json" : style,
    explode,
    schema: words ? { ...schema, description: words } : schema,
    required: place === "path" || parameter.required === true,
  };
}

function bodyOf(description: Description, written: unknown): (Body & Argument) | undefined {
  const { required = false, content } = read(description, BodyObject, written);
  const types = Object.keys(content);
  if (types.length === 0) return undefined;
  for (const [encoding, pattern] of ENCODINGS) {
    const listed = types.find((type) => pattern.test(type === "*/*" ? "application/json" : type));
    if (listed === undefined) continue;
    const schema =
      encoding === "json" || encoding === "form"
        ? plainSchemaOf(description, content[listed]?.schema, "request")
        : OPAQUE_BODIES[encoding];
    const fields = Object.entries(content[listed]?.encoding ?? {});
    const inBrackets = fields.flatMap(([name, { style }]) => (style === "deepObject" ? name : []));
    const contentType = listed === "*/*" ? "application/json" : listed;
    return { argument: "body", contentType, encoding, inBrackets, schema, required };
  }
  throw new Inexpressible(`its body is ${types.join(" or ")}`);
}

/** Where the successful replies differ, the body may be anything. */
function replyOf(description: Description, responses: Record<string, unknown>): Pick<ToolForm, "reply" | "accept"> {
  const bodies = Object.entries(responses)
    .filter(([status]) => status.startsWith("2"))
    .flatMap(([, response]) => Object.entries(read(description, BodyObject, response).content));
  const json = bodies.filter(([type]) => JSON_TYPE.test(type));
  const [first, ...others] = json.map(([, media]) => plainSchemaOf(description, media?.schema, "reply"));
  const agree = isObject(first) && others.every((other) => JSON.stringify(other) === JSON.stringify(first));
  return { reply: agree ? first : {}, accept: json[0]?.[0] };
}
