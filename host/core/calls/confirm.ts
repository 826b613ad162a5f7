/** The tool calls that a caller's `confirm` holds for a person. An agent's are held in its turn. */
import { hash } from "node:crypto";
import { type Confirm, ConfirmRules, decidingRule } from "../../../access/confirm-rules.ts";
import { matchesTool } from "../../../access/name-rules.ts";
import type { Asking } from "../../../confirm/question.ts";
import { MAX_BODY_BYTES } from "../../../confirm/question-store.ts";
import { confirmedTool } from "../../../proto/config/caller.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { stringifyJson } from "../../../proto/json.ts";
import { shortName } from "../../../proto/module/declaration.ts";
import { isObject, type Json, type JsonObject } from "../../../proto/module/json.ts";
import { KiB } from "../../../proto/units.ts";
import type { Principal } from "../auth/principal.ts";
import type { Catalog } from "../catalog/catalog.ts";
import type { DescribedEntry } from "../catalog/entry.ts";
import type { CallChain, ChainedCall } from "./chain.ts";

/** The rule that holds this sender's calls of a tool, if any. */
export function confirmOfTool({ rights }: Principal, tool: string): Confirm | undefined {
  const matching = rights.confirm?.filter((entry) => matchesTool([confirmedTool(entry)], tool));
  return decidingRule(
    (matching ?? []).map((entry) =>
      typeof entry === "string" ? { rule: entry } : { rule: entry.tool, approvers: entry.approvers },
    ),
  );
}

/** A misspelt entry would let its tool's calls go unasked, so it refuses those that it may have been meant for. */
export function whyConfirmIsMisspelt(
  { rights, sender }: Principal,
  { spec, declaration }: DescribedEntry,
  catalog: Catalog,
): PcxError | undefined {
  const misspelt = rights.confirm?.map(confirmedTool).find((pattern) => {
    const module = shortName(pattern).split(".", 1)[0] as string;
    if (module !== spec.name) return !module.includes("*") && !catalog.find(spec.workspace, module);
    const names = [...declaration.tools.map(({ name }) => name), ...(declaration.withheld?.tools ?? [])];
    return !names.some((name) => matchesTool([pattern], `${module}.${name}`));
  });
  if (misspelt === undefined) return undefined;
  const why = `${misspelt} in the confirm of caller ${sender.name} matches no tool; correct it, as \`pcx tools\` names them`;
  return new PcxError("denied", `denied: ${why}`);
}

export function askingOf(chain: CallChain, { input }: ChainedCall, tool: string, { rule, approvers }: Confirm): Asking {
  const { workspace, caller, tokenId } = chain;
  const body = Buffer.from(stringifyJson(input, 2));
  if (body.length > MAX_BODY_BYTES)
    throw new PcxError(
      "too_large",
      `a person must read this call, so its arguments may be up to ${MAX_BODY_BYTES / KiB} KB; send less`,
    );
  return {
    ...{ workspace, tokenId, approvers },
    kind: "call",
    subject: caller,
    summary: `a call of ${tool}`,
    identity: hash("sha256", stringifyJson([tool, withSortedKeys(input)])),
    content: { caller, rule, tool, body },
    isStep: false,
  };
}

/** A model that repeats a call may write its arguments in another order. */
function withSortedKeys(value: Json): Json {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (!isObject(value)) return value;
  const entries = Object.entries(value as JsonObject).sort(([one], [other]) => (one < other ? -1 : 1));
  return Object.fromEntries(entries.map(([name, item]) => [name, withSortedKeys(item as Json)]));
}

/** Says that a simulated call would have waited. A dry run reaches no gateway, so its connection's rules are read here. */
export function noteOfDryRun(
  documents: Documents,
  workspace: string,
  tool: string,
  input: Json,
  ofTool: Confirm | undefined,
): string | undefined {
  const { connection, method, path } = (isObject(input) ? input : {}) as JsonObject;
  const sends = tool === "http.request" || tool === "mail.send";
  const rules = sends
    ? ConfirmRules.of(documents.get("connection", workspace, String(connection))?.confirm)
    : undefined;
  const methods = [tool === "mail.send" ? "POST" : String(method || "GET").toUpperCase()];
  const confirm = ofTool ?? decidingRule(rules?.match(methods, String(path ?? "").replace(/\?.*/s, "")) ?? []);
  return (
    confirm &&
    `this would be held until ${confirm.approvers?.join(" or ") ?? "a person"} approves it (confirm: ${confirm.rule})`
  );
}
