import { readFileSync } from "node:fs";
import { dirname, join, posix, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import protobuf from "protobufjs";
import { messageOf } from "../../proto/failure.ts";

export interface Rpc {
  readonly method: protobuf.Method;
  readonly request: protobuf.Type;
  readonly reply: protobuf.Type;
}

export interface ProtoFile {
  readonly name: string;
  /** Without Google's well-known files. */
  readonly imports: readonly string[];
  /** Shared by all the files that were parsed together. */
  readonly root: protobuf.Root;
}

/** Reads a module's `.proto` file, and what it imports from the same `proto/` folder. */
export function loadProto(file: string | URL): protobuf.Root {
  // A module's process starts in the module's folder.
  const path = typeof file === "string" ? resolve("proto", file) : fileURLToPath(file);
  const protoFolderAt = path.lastIndexOf(`${sep}proto${sep}`);
  const folder = protoFolderAt < 0 ? dirname(path) : join(path.slice(0, protoFolderAt), "proto");
  return parseProtos([relative(folder, path)], (name) => readFileSync(resolve(folder, name))).root;
}

/** These files and all that they import, by their names below `proto/`. */
export function parseProtos(
  names: readonly string[],
  read: (name: string) => Uint8Array,
): { readonly root: protobuf.Root; readonly files: readonly ProtoFile[] } {
  const root = new protobuf.Root();
  const files: ProtoFile[] = [];
  const wanted = new Set(names);
  for (const name of wanted) {
    const wellKnown = protobuf.common.get(name);
    if (wellKnown) {
      root.addJSON(wellKnown.nested ?? {});
      continue;
    }
    const imports = parseInto(root, name, read).map((each) => posix.normalize(each));
    for (const each of imports) wanted.add(each);
    files.push({ name, imports: imports.filter((each) => !protobuf.common.get(each)), root });
  }
  root.resolveAll();
  return { root, files };
}

/** Returns the file's imports. */
function parseInto(root: protobuf.Root, name: string, read: (name: string) => Uint8Array): string[] {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(read(name)).replace(/\r\n?/g, "\n");
    // The parser marks each definition with this.
    Object.assign(protobuf.parse, { filename: name });
    return protobuf.parse(text, root, { keepCase: true, alternateCommentMode: true }).imports ?? [];
  } catch (error) {
    throw new Error(`cannot read ${name}: ${messageOf(error)}`);
  }
}

/** Every RPC that can be a tool, by its path. */
export function rpcsOf(namespace: protobuf.NamespaceBase, found = new Map<string, Rpc>()): Map<string, Rpc> {
  for (const nested of namespace.nestedArray) {
    if (nested instanceof protobuf.Service) {
      for (const method of nested.methodsArray) {
        const { resolvedRequestType: request, resolvedResponseType: reply } = method;
        if (!request || !reply || method.requestStream || method.responseStream) continue;
        found.set(`/${nested.fullName.slice(1)}/${method.name}`, { method, request, reply });
      }
    } else if (nested instanceof protobuf.Namespace) rpcsOf(nested, found);
  }
  return found;
}
