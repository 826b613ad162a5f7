import { posix } from "node:path";
import protobuf from "protobufjs";
import { descriptionOf, jsonNameOf } from "../typescript/messages.ts";
import type { ProtoFile } from "../typescript/proto-files.ts";
import { type Definition, definitionsIn, holdingOf, kindOf, namesOf, sourceOf } from "./definitions.ts";
import { markFor } from "./mark.ts";

/** As a handler sees each kind. */
const KINDS = {
  string: "string",
  bool: "boolean",
  bytes: "Uint8Array",
  float: "number",
  int32: "number",
  int64: "number | bigint",
  Value: "unknown",
  Struct: "{ [key: string]: unknown }",
  ListValue: "unknown[]",
  Timestamp: "string",
  Duration: "string",
  Empty: "{ [key: string]: never }",
} as const;

/** Types alone, beside their source: `proto/greet/v1/greet_pb.ts`. */
export function typescriptFile(file: ProtoFile): [path: string, code: string] {
  const head = `// ${markFor(file.name)}`;
  const types = definitionsIn(file).flatMap((type) => define(type, file.name));
  return [`proto/${pathOf(file.name)}`, `${[head, ...types].join("\n\n")}\n`];
}

function pathOf(file: string): string {
  return file.replace(/\.proto$/, "_pb.ts");
}

function nameOf(type: Definition, file: string): string {
  const name = namesOf(type).join("_");
  if (sourceOf(type) === file) return name;
  const path = posix.relative(`/${posix.dirname(file)}`, `/${pathOf(sourceOf(type))}`);
  return `import(${JSON.stringify(`./${path}`)}).${name}`;
}

function define(type: Definition, file: string): string[] {
  const name = nameOf(type, file);
  if (type instanceof protobuf.Enum) {
    const values = Object.keys(type.values).map((value) => JSON.stringify(value));
    return [`${comment(type, "")}export type ${name} = ${values.join(" | ")};`];
  }
  const fields = type.fieldsArray.map((field) => `${comment(field, "  ")}  ${declare(field, file)};\n`);
  return [
    `${comment(type, "")}export interface ${name} {\n${fields.join("")}}`,
    ...definitionsIn(type).flatMap((nested) => define(nested, file)),
  ];
}

function declare(field: protobuf.Field, file: string): string {
  const kind = kindOf(field);
  const item = typeof kind === "string" ? KINDS[kind] : nameOf(kind, file);
  const name = jsonNameOf(field);
  const list = item.includes(" | ") ? `: (${item})[]` : `: ${item}[]`;
  const type = { one: `: ${item}`, optional: `?: ${item}`, list, map: `: { [key: string]: ${item} }` };
  return (/^\w+$/.test(name) ? name : JSON.stringify(name)) + type[holdingOf(field)];
}

function comment(described: protobuf.ReflectionObject, indent: string): string {
  const text = descriptionOf(described).replaceAll("*/", "*\\/").replaceAll("\n", " ");
  return text && `${indent}/** ${text} */\n`;
}
