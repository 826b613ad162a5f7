import protobuf from "protobufjs";
import { descriptionOf, jsonNameOf } from "../typescript/messages.ts";
import { type ProtoFile, rpcsOf } from "../typescript/proto-files.ts";
import { type Definition, definitionsIn, fullNameOf, holdingOf, kindOf, namesOf, sourceOf } from "./definitions.ts";
import { markFor } from "./mark.ts";

const KEYWORDS = new Set(
  `False None True and as assert async await break class continue def del elif else except finally for from global if
  import in is lambda nonlocal not or pass raise return try while with yield`.split(/\s+/),
);

/** Each kind's annotation, and what a field of it reads as when it is not given. Qualified, since a field may be `str`. */
const KINDS = {
  string: ["_builtins.str", '""'],
  bool: ["_builtins.bool", "False"],
  bytes: ["_builtins.bytes", 'b""'],
  float: ["_builtins.float", "0.0"],
  int32: ["_builtins.int", "0"],
  int64: ["_builtins.int", "0"],
  Value: ["_typing.Any", "None"],
  Struct: ["_builtins.dict[_builtins.str, _typing.Any]", "_builtins.dict"],
  ListValue: ["_builtins.list[_typing.Any]", "_builtins.list"],
  Timestamp: ["_datetime.datetime | None", "None"],
  Duration: ["_datetime.timedelta | None", "None"],
  Empty: ["_pcx.Empty", "_pcx.Message"],
} as const;

const HEAD = `from __future__ import annotations

import builtins as _builtins
import datetime as _datetime
import typing as _typing

import pcx_module.messages as _pcx`;

/** A string as JSON writes it is also one in Python. */
const quote = JSON.stringify;

/** Named as protoc would: `greet/v1/greet_pb2.py`. */
export function pythonFile(file: ProtoFile): [path: string, code: string] {
  const imported = new Map(file.imports.map((name, index) => [name, `_import${index}`]));
  const nameOf = (type: Definition): string => {
    const source = sourceOf(type);
    if (source !== file.name && !imported.has(source)) imported.set(source, `_import${imported.size}`);
    return [...(source === file.name ? [] : [imported.get(source)]), ...namesOf(type).map(identifier)].join(".");
  };
  const classes = definitionsIn(file).map((type) => define(type, nameOf).join("\n"));
  const rpcs = [...rpcsOf(file.root)]
    .filter(([, { method }]) => sourceOf(method) === file.name)
    .map(([path, { method, request, reply }]) => {
      const parts = [fullNameOf(request), fullNameOf(reply), descriptionOf(method)];
      return `_pcx.RPCS[${quote(path)}] = _pcx.Rpc(${parts.map((part) => quote(part)).join(", ")})`;
    });
  const imports = [...imported].map(([name, alias]) => importOf(name, alias));
  const head = [`# ${markFor(file.name)}`, HEAD, ...imports].join("\n");
  return [`${stemOf(file.name)}.py`, `${[head, ...classes, rpcs.join("\n")].join("\n\n\n").trimEnd()}\n`];
}

function importOf(file: string, alias: string): string {
  const parts = stemOf(file).split("/");
  if (parts.some((part) => !/^[a-z_]\w*$/i.test(part) || KEYWORDS.has(part))) {
    throw new Error(`Python cannot import ${file}; name it and its folders with letters, digits and _`);
  }
  return `import ${parts.join(".")} as ${alias}`;
}

function stemOf(file: string): string {
  return file.replaceAll("-", "_").replace(/\.proto$/, "_pb2");
}

function identifier(name: string): string {
  return KEYWORDS.has(name) ? `${name}_` : name;
}

function define(type: Definition, nameOf: (type: Definition) => string): string[] {
  const name = identifier(type.name);
  const isEnum = type instanceof protobuf.Enum;
  const members = isEnum
    ? Object.entries(type.values).map(([member, number]) => `${identifier(member)} = ${number}`)
    : [
        ...definitionsIn(type).flatMap((nested) => define(nested, nameOf)),
        ...type.fieldsArray.map((field) => declare(field, nameOf)),
      ];
  // As in protobuf, an enum's values are also names beside it.
  const aliases = isEnum ? Object.keys(type.values).map(identifier) : [];
  return [
    `class ${name}(_pcx.${isEnum ? "Enum" : "Message"}, full_name=${quote(fullNameOf(type))}):`,
    ...[quote(descriptionOf(type)), ...members].map((line) => `    ${line}`),
    ...aliases.map((alias) => `${alias} = ${name}.${alias}`),
  ];
}

function declare(field: protobuf.Field, nameOf: (type: Definition) => string): string {
  const kind = kindOf(field);
  const [item, zero] =
    typeof kind === "string"
      ? KINDS[kind]
      : [nameOf(kind), kind instanceof protobuf.Enum ? "_pcx.Enum" : "_pcx.Message"];
  const holds = holdingOf(field);
  const annotation =
    holds === "list" ? `_builtins.list[${item}]` : holds === "map" ? `_builtins.dict[_builtins.str, ${item}]` : item;
  const type = field.resolvedType ? fullNameOf(field.resolvedType) : field.type;
  const rest = [holds, field.partOf?.name ?? "", descriptionOf(field)].map((part) => quote(part));
  const parts = [quote(jsonNameOf(field)), quote(type), zero, ...rest];
  return `${identifier(field.name)}: ${annotation} = _pcx.field(${parts.join(", ")})`;
}
