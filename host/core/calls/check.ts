import { isStronger } from "../../../access/rights.ts";
import { PcxError } from "../../../proto/failure.ts";
import { Effect, shortName, type ToolDeclaration } from "../../../proto/module/declaration.ts";
import { noSuchTool, type Principal } from "../auth/principal.ts";
import type { Catalog } from "../catalog/catalog.ts";
import { whyUnapproved } from "../catalog/custom-versions.ts";
import type { DescribedEntry } from "../catalog/entry.ts";
import type { CallChain, ChainedCall } from "./chain.ts";
import { whyConfirmIsMisspelt } from "./confirm.ts";

/** No more than a module's usual concurrency, so one that calls itself meets this limit and not its own queue. */
export const MAX_DEPTH = 8;

export type CheckResult =
  | { readonly allow: true; readonly module: DescribedEntry; readonly tool: ToolDeclaration }
  | { readonly allow: false; readonly refusal: PcxError };

function refuse(refusal: PcxError): CheckResult {
  return { allow: false, refusal };
}

/** The one check of every tool call. Throws if the tool does not exist, or its module cannot be asked what it has. */
export async function checkCall(catalog: Catalog, chain: CallChain, call: ChainedCall): Promise<CheckResult> {
  const { principal } = call;
  const name = call.tool.startsWith("/")
    ? await inTime(nameOfRpc(catalog, chain.workspace, call), chain, call)
    : shortName(call.tool);
  // Rights come first, so that the answer is the same whether or not the tool exists.
  if (name === undefined || !principal.mayCall(name)) return refuse(principal.refusal(call.tool));

  const { sender } = principal;
  if (sender.kind === "module" && !catalog.find(chain.workspace, sender.name)?.enabled)
    return refuse(new PcxError("denied", `denied: module ${sender.name} was switched off while this call was open`));

  const [moduleName = "", ...rest] = name.split(".");
  const entry = catalog.find(chain.workspace, moduleName);
  if (!entry) throw noSuchTool(call.tool);
  if (!entry.enabled) {
    const why =
      whyUnapproved(catalog.documents, entry.spec) ?? `module ${moduleName} is switched off; an admin can turn it on`;
    return refuse(new PcxError("denied", `denied: ${why}`));
  }
  const module = catalog.known(entry) ?? (await inTime(catalog.describe(entry), chain, call));
  if (module.refusal) return refuse(module.refusal);
  const tool = module.declaration.tools.find((each) => each.name === rest.join("."));
  const { withheld } = module.declaration;
  if (withheld?.tools.includes(rest.join("."))) return refuse(new PcxError("denied", `denied: ${withheld.why}`));
  if (!tool) throw noSuchTool(call.tool);

  const { above, depth } = chain;
  if (above && isStronger(tool.effect, above.effect)) {
    const why = `${above.tool} is a ${above.effect} tool, so it cannot call ${name}, whose effect is ${tool.effect}`;
    return refuse(new PcxError("denied", `denied: ${why}; declare the stronger effect`));
  }
  if (depth >= MAX_DEPTH) {
    return refuse(
      new PcxError(
        "denied",
        `denied: calling ${name} would pass the depth limit of ${MAX_DEPTH} nested calls; look for a loop`,
      ),
    );
  }
  const refusal = principal.checkTool?.(moduleName, tool) ?? whyConfirmIsMisspelt(principal, module, catalog);
  return refusal ? refuse(refusal) : { allow: true, module, tool };
}

async function nameOfRpc(
  catalog: Catalog,
  workspace: string,
  { principal, tool: rpc }: ChainedCall,
): Promise<string | undefined> {
  for (const name of catalog.names(workspace).filter(principal.mayUse)) {
    const entry = catalog.find(workspace, name);
    const module = entry?.enabled ? await catalog.describe(entry).catch(() => undefined) : undefined;
    const tool = module?.declaration.tools.find((each) => each.rpc === rpc);
    if (tool) return `${name}.${tool.name}`;
  }
  return undefined;
}

/** The check waits only when it has to start a module to ask for its tools. */
function inTime<T>(work: Promise<T>, { deadline, signal }: CallChain, { tool }: ChainedCall): Promise<T> {
  return new Promise((resolve, reject) => {
    const cancel = (): void => reject(new PcxError("cancelled", `${tool} was cancelled, and had not started`));
    const timer = setTimeout(
      () => reject(new PcxError("timeout", `${tool} passed its deadline, and had not started`)),
      deadline - Date.now(),
    );
    signal.addEventListener("abort", cancel);
    work.then(resolve, reject).finally(() => {
      clearTimeout(timer);
      signal.removeEventListener("abort", cancel);
    });
  });
}

export function modulePrincipal({ spec: { name }, declaration, rights }: DescribedEntry): Principal {
  const uses = declaration.uses.map(shortName);
  const mayUse = (module: string): boolean => uses.includes(module) || uses.includes("*");
  const lacks = (grant: string, tool: string): PcxError =>
    new PcxError(
      "denied",
      `denied: ${tool} needs the ${grant} grant, which module ${name} does not have; declare it, and have it given`,
    );
  return {
    sender: { kind: "module", name },
    // Without the grant, a provider's connection is of no use through the http module either.
    rights: declaration.grants.models ? rights : { ...rights, models: [] },
    dirs: rights.dirs ?? [],
    mayUse,
    mayCall: (tool) => mayUse(tool.slice(0, tool.indexOf("."))),
    refusal: (tool) =>
      new PcxError(
        "denied",
        `denied: ${tool} is not a tool of a module that ${name} uses (${uses.join(", ") || "none"}); add it to its uses`,
      ),
    // A module that asks for more than it was given never runs, so what it asks for is what it has.
    checkTool: (module, tool) => {
      const needsGrant = module === "models" || (module === "memory" && tool.effect !== Effect.READ);
      return needsGrant && !declaration.grants[module] ? lacks(module, `${module}.${tool.name}`) : undefined;
    },
  };
}
