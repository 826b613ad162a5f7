import { readFileSync } from "node:fs";
import { dirname, join, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import protobuf from "protobufjs";
import { messageOf } from "../../proto/failure.ts";

export interface Rpc {
  readonly method: protobuf.Method;
  readonly request: protobuf.Type;
  readonly reply: protobuf.Type;
}

/** Reads a module's `.proto` file, and what it imports from the same `proto/` folder. */
export function loadProto(file: string | URL): protobuf.Root {
  // A module's process starts in the module's folder.
  const path = typeof file === "string" ? resolve("proto", file) : fileURLToPath(file);
  const protoFolderAt = path.lastIndexOf(`${sep}proto${sep}`);
  const folder = protoFolderAt < 0 ? dirname(path) : join(path.slice(0, protoFolderAt), "proto");
  const root = new protobuf.Root();
  const loaded = new Set<string>();

  function load(name: string): void {
    const wellKnown = protobuf.common.get(name);
    const source = resolve(folder, name);
    if (loaded.has(source)) return;
    loaded.add(source);
    if (wellKnown) root.addJSON(wellKnown.nested ?? {});
    else parseInto(root, source).forEach(load);
  }

  load(path);
  root.resolveAll();
  return root;
}

/** Returns the file's imports. */
function parseInto(root: protobuf.Root, path: string): string[] {
  try {
    const text = new TextDecoder().decode(readFileSync(path)).replaceAll("\r\n", "\n");
    return protobuf.parse(text, root, { keepCase: true, alternateCommentMode: true }).imports ?? [];
  } catch (error) {
    throw new Error(`cannot read ${path}: ${messageOf(error)}`);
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
