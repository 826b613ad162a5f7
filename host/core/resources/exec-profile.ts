import { Rights } from "../../../access/rights.ts";
import type { CallerSpec } from "../../../proto/config/caller.ts";
import type { Documents, Named, Owner } from "../../../proto/config/documents.ts";
import { isMailUrl } from "../../../proto/config/mail.ts";
import { parseHostRule } from "../../../proto/config/rule-syntax.ts";
import { type ExecProfile, MAX_EXEC_ORIGINS } from "../../../proto/exec/api.ts";
import { placeholdersOf } from "../../../proto/exec/placeholders.ts";
import { PcxError } from "../../../proto/failure.ts";

/** A person's token can decide approvals, and an admin's reaches everything. */
export function requireNoPerson({ name, kind }: Named & CallerSpec): void {
  if (kind !== "person") return;
  const advice = "give the program a caller of its own, and name it with --caller";
  throw new PcxError("denied", `denied: no program runs as ${name}, who is a person; ${advice}`);
}

/** What a program needs to be told in order to use a caller's rights. */
export function surroundingsOf(
  documents: Documents,
  caller: Named & CallerSpec & { readonly owner?: Owner },
): Pick<ExecProfile, "env" | "origins"> {
  const rights = new Rights(caller);
  const connections = documents
    .list("connection", caller.workspace)
    .filter(({ name, reservedFor }) =>
      reservedFor ? rights.pathsOnReserved(name, caller.owner) : rights.pathsOn(name),
    )
    .filter(({ url }) => !isMailUrl(url));
  const origins = [...connections.map(({ url }) => new URL(url).origin), ...(caller.hosts ?? []).flatMap(originsOf)];
  return { env: placeholdersOf(connections), origins: [...new Set(origins)].slice(0, MAX_EXEC_ORIGINS) };
}

/** On a port that is named, `https` stands for a tunnel, which carries any protocol. */
function originsOf(pattern: string): string[] {
  const { host = "*", port } = parseHostRule(pattern) ?? {};
  if (host.includes("*")) return [];
  return typeof port === "number" ? [`https://${host}:${port}`] : [`https://${host}`, `http://${host}`];
}
