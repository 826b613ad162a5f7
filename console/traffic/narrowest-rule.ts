/** Works out the least that must be added to a caller or a connection for a refused request to pass. */
import { dump } from "js-yaml";
import { hasRight } from "../../access/name-rules.ts";
import type { Caller, Connection, LogRecord } from "../../proto/api/admin.ts";

export interface Widening {
  readonly kind: "caller" | "connection";
  readonly of: Caller | Connection;
  readonly key: "connections" | "allow" | "hosts" | "models" | "private" | "tools";
  /** What is added, as the console's forms write it. */
  readonly line: string;
  /** The key's whole value with it. Undefined if it is there already. */
  readonly value: readonly unknown[] | undefined;
}

/** A caller chose these, so they must hold no wildcard, and nothing that pcx.yaml would fill in, such as `${KEY}`. */
const LITERAL_PATH = /^(?!.*%2a)\/[\w\-.~%/:@,;=+!'()&$]*$/i;
const LITERAL_NAME = /^[\w.-]+$/;
const LITERAL_MODEL = /^[\w.:@~/-]+$/;
const IPV6 = /^\[?([\da-f]*:[\da-f:.]+)\]?$/i;
/** The log cuts a path at this length. */
const MAX_LOGGED_PATH_LENGTH = 2048;
/** Kinds of address that a service of one's own may have. A metadata address is never offered. */
const OWN_ADDRESSES = ["address: private", "address: shared", "address: loopback"];

function pathRuleOf({ method, path }: LogRecord): string | undefined {
  const [bare = ""] = path?.split("?") ?? [];
  return LITERAL_PATH.test(bare) && bare.length < MAX_LOGGED_PATH_LENGTH ? `${method} ${bare}` : undefined;
}

function hostRuleOf({ host = "", port }: LogRecord): string | undefined {
  const name = LITERAL_NAME.test(host) ? host : IPV6.test(host) && host.replace(IPV6, "[$1]");
  return name && port ? `${name}:${port}` : undefined;
}

function adding<Of extends Caller | Connection>(
  kind: Widening["kind"],
  of: Of,
  key: Widening["key"] & keyof Of,
  line: string | undefined,
): Widening | undefined {
  const list = (of[key] ?? []) as string[];
  return line ? { kind, of, key, line, value: list.includes(line) ? undefined : [...list, line] } : undefined;
}

function addingPath(caller: Caller, name: string, rule: string): Widening {
  const rights = caller.connections ?? [];
  const widening = { kind: "caller", of: caller, key: "connections", line: `${name} ${rule}` } as const;
  const own = rights.filter((right) => right === name || (typeof right === "object" && right.name === name));
  if (own.some((right) => typeof right === "string" || (right.allow?.includes(rule) ?? true)))
    return { ...widening, value: undefined };
  const [entry] = own;
  if (typeof entry !== "object") return { ...widening, value: [...rights, { name, allow: [rule] }] };
  const wider = { ...entry, allow: [...(entry.allow ?? []), rule] };
  return { ...widening, value: rights.map((right) => (right === entry ? wider : right)) };
}

/** With no list every model is allowed, which a list of one would end. */
function addingModel(record: LogRecord, caller?: Caller, connection?: Connection): Widening | undefined {
  const { refusedModel: model = "", refusedBy } = record;
  if (!connection || !LITERAL_MODEL.test(model)) return undefined;
  return refusedBy === "connection"
    ? connection.models && adding("connection", connection, "models", model)
    : caller?.models && adding("caller", caller, "models", `${connection.name}/${model}`);
}

/** `caller` is given only if the request was held to that caller's own rights. Undefined if no one rule would do. */
export function narrowestRule(record: LogRecord, caller?: Caller, connection?: Connection): Widening | undefined {
  const { rule = "", tool, address } = record;
  const pathRule = pathRuleOf(record);
  if (OWN_ADDRESSES.includes(rule) && address) {
    const range = `${address}/${address.includes(":") ? 128 : 32}`;
    if (record.connection) return connection && adding("connection", connection, "private", range);
    return caller && adding("caller", caller, "private", range);
  }
  if (rule === "models") return addingModel(record, caller, connection);
  // A provider with no list allows its model calls, which a list of one rule would end.
  if (rule === "connection's allow") return connection?.allow && adding("connection", connection, "allow", pathRule);
  if (!caller || caller.role === "admin") return undefined;
  if (rule === "hosts") return adding("caller", caller, "hosts", hostRuleOf(record));
  if (rule === "connections" || rule === "caller's allow")
    return connection && pathRule ? addingPath(caller, connection.name, pathRule) : undefined;
  const isUnlistedTool = typeof tool === "string" && LITERAL_NAME.test(tool) && !hasRight(caller, "tools", tool);
  return isUnlistedTool ? adding("caller", caller, "tools", tool) : undefined;
}

/** The changed key, where pcx.yaml has it. */
export function asYaml({ kind, of: { workspace, name }, key, value }: Widening): string {
  const own = { [`${kind}s`]: { [name]: { [key]: value } } };
  return dump(workspace === "default" ? own : { workspaces: { [workspace]: own } }, { lineWidth: -1 });
}
