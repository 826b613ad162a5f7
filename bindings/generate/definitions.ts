// What both generators ask of a parsed proto.
import protobuf from "protobufjs";
import type { ProtoFile } from "../typescript/proto-files.ts";

export type Definition = protobuf.Type | protobuf.Enum;

const OWN_FORMS = ["Value", "Struct", "ListValue", "Timestamp", "Duration", "Empty"] as const;
export type ScalarKind = "string" | "bool" | "bytes" | "float" | "int32" | "int64" | (typeof OWN_FORMS)[number];

const WELL_KNOWN = "google.protobuf.";

export function fullNameOf({ fullName }: protobuf.ReflectionObject): string {
  return fullName.slice(1);
}

/** The file that defines it. */
export function sourceOf({ filename }: protobuf.ReflectionObject): string {
  return filename ?? "";
}

/** The outermost messages and enums of a file, or those directly inside a message. */
export function definitionsIn(within: ProtoFile | protobuf.Type): Definition[] {
  if (within instanceof protobuf.Type) return outermost(within);
  return outermost(within.root).filter((type) => sourceOf(type) === within.name);
}

function outermost({ nestedArray }: protobuf.NamespaceBase): Definition[] {
  return nestedArray.flatMap((nested) => {
    if (nested instanceof protobuf.Type || nested instanceof protobuf.Enum) return [nested];
    return nested instanceof protobuf.Namespace ? outermost(nested) : [];
  });
}

/** Its name, after those of the messages around it. */
export function namesOf({ parent, name }: Definition): string[] {
  return parent instanceof protobuf.Type ? [...namesOf(parent), name] : [name];
}

/** A wrapper, such as `Int32Value`, is of its scalar's kind. */
export function kindOf(field: protobuf.Field): ScalarKind | Definition {
  const type = field.resolvedType;
  if (type && !fullNameOf(type).startsWith(WELL_KNOWN)) return type;
  const name = type?.name ?? field.type;
  const own = OWN_FORMS.find((form) => form === name);
  if (own) return own;
  const scalar = name.replace(/Value$/, "").toLowerCase();
  if (scalar === "string" || scalar === "bool" || scalar === "bytes") return scalar;
  if (scalar === "double" || scalar === "float") return "float";
  if (scalar.endsWith("32")) return "int32";
  if (scalar.endsWith("64")) return "int64";
  return name === "FieldMask" ? "string" : "Value";
}

export function holdingOf(field: protobuf.Field): "one" | "optional" | "list" | "map" {
  if (field.map || field.repeated) return field.map ? "map" : "list";
  return field.hasPresence || field.resolvedType instanceof protobuf.Type ? "optional" : "one";
}
