/** A custom module gets less than any built-in. */
import { PcxError } from "../../proto/failure.ts";
import { type Declaration, shortName } from "../../proto/module/declaration.ts";
import type { BuiltIns } from "../core/catalog/entry.ts";

/** Kept for pcx, whether or not this build ships them. */
const RESERVED_NAMES = ["agent", "chief", "mail", "models", "module-builder", "pcx", "team", "workflow"];
const THROUGH_HTTP = "it reaches outside only through http, on its connections";

const BARRED_GRANTS = {
  network: THROUGH_HTTP,
  models: THROUGH_HTTP,
  files: "files reach it only through the modules that serve them, in its dirs",
  processes: "it starts no process",
  conversations: "it reads no conversation",
} as const;

const BARRED_USES: ReadonlyMap<string, string> = new Map([
  ["*", "name each module that it calls"],
  ["mail", THROUGH_HTTP],
  ["models", THROUGH_HTTP],
  ["process", BARRED_GRANTS.processes],
  ["modules", "it installs no module"],
  ["module-builder", "it installs no module"],
]);

/** Names all that is wrong at once, since each try costs a trial. */
export function checkDeclaration(declaration: Declaration, builtIns: BuiltIns): void {
  const problems = [...problemsWith(declaration, builtIns)];
  if (problems.length === 0) return;
  throw new PcxError("denied", problems.map((problem) => `denied: a custom module ${problem}`).join("\n"));
}

function* problemsWith(declaration: Declaration, builtIns: BuiltIns): Generator<string> {
  const { id, grants, settings, tools, connections = [], dirs = [] } = declaration;
  const uses = declaration.uses.map(shortName);
  if (shortName(id) !== id || builtIns.has(id) || RESERVED_NAMES.includes(id))
    yield `cannot take a built-in's name, as ${id} does; give it another id`;
  // A tool can be called by its RPC path, so this would catch calls that were meant for a built-in.
  for (const { rpc } of tools.filter((tool) => tool.rpc.startsWith("/pcx.")))
    yield `cannot serve ${rpc}, since the proto package pcx is the built-ins'; choose another package`;

  for (const [kind, why] of Object.entries(BARRED_GRANTS)) {
    const asked = grants[kind as keyof typeof BARRED_GRANTS];
    if (Array.isArray(asked) ? asked.length > 0 : asked) yield `never gets the ${kind} grant: ${why}`;
  }
  if (Object.keys(settings.properties).length > 0) yield "has no settings; keep a credential in a connection";
  for (const used of uses) {
    const dialsOut = used !== "http" && builtIns.get(used)?.runsOn === "gateway";
    const why = BARRED_USES.get(used) ?? (dialsOut && THROUGH_HTTP);
    if (why) yield `cannot use ${used}: ${why}`;
  }
  if (grants.memory && !uses.includes("memory")) yield "that asks for the memory grant must have memory in its uses";
  if (connections.length > 0 && !uses.includes("http")) yield "that asks for connections must have http in its uses";
  if (dirs.length > 0 && !uses.includes("files") && !uses.includes("git"))
    yield "that asks for dirs must have files or git in its uses";
}
