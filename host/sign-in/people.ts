/**
 * Those who sign in through the provider. Each becomes a caller, with a token, in every workspace that their groups
 * name, and so is looked up, disabled and audited like any other.
 */
import { oidcBinding } from "../../access/secret-bindings.ts";
import { digestToken, newToken } from "../../access/tokens.ts";
import { type CallerSpec, ROLES } from "../../proto/config/caller.ts";
import type { TokenDocument } from "../../proto/config/documents.ts";
import type { GroupGrant, OidcSpec, PersonDocument } from "../../proto/config/oidc.ts";
import { PcxError } from "../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../proto/fields.ts";
import { putCaller } from "../core/resources/callers.ts";
import type { Transaction } from "../core/store/transaction.ts";

export const MAX_PEOPLE = 10_000;
const LISTS = ["connections", "hosts", "tools", "dirs", "workflows", "agents"] as const;

/** What the provider says of someone. */
export type PersonClaims = Omit<PersonDocument, "tokenIds">;

/** For `apply`. What the file now gives each group holds at once for those who are in it. */
export function declareProvider(transaction: Transaction, spec: OidcSpec | undefined): void {
  const { documents } = transaction;
  const stored = documents.get("oidc");
  for (const person of documents.list("person")) {
    if (spec && spec.issuer === stored?.issuer) putCallers(transaction, person, spec.groups);
    else forgetPerson(transaction, person.name);
  }
  if (spec) {
    const { clientSecret, ...shown } = spec;
    const secret = clientSecret && transaction.sealUnlessSame(oidcBinding(spec), clientSecret, stored?.secret);
    transaction.put("oidc", [], { ...shown, secret }, secret);
  } else transaction.remove("oidc");
}

/** Undefined for a stranger in no group, of whom nothing is kept. */
export function admit(
  transaction: Transaction,
  personClaims: PersonClaims,
  issuer: string,
): PersonDocument | undefined {
  const { documents } = transaction;
  const oidc = documents.get("oidc");
  if (oidc?.issuer !== issuer) throw new PcxError("conflict", "the provider was changed meanwhile; sign in again");
  const groups = [...new Set(personClaims.groups)].filter((group) => Object.hasOwn(oidc.groups, group)).sort();
  const people = documents.list("person");
  // The caller's name never changes. Otherwise a new email address would escape being disabled, or count as a second
  // person.
  const known = people.find(({ subject }) => subject === personClaims.subject);
  if (!known && groups.length === 0) return undefined;
  if (!known && documents.get("person", personClaims.name)) {
    const advice = `if that one is gone, an operator can run \`pcx caller forget ${personClaims.name}\``;
    throw new PcxError("conflict", `another account has signed in as ${personClaims.name}; ${advice}`);
  }
  if (!known && people.length >= MAX_PEOPLE) {
    const advice = "an operator can make room with `pcx caller forget`";
    throw new PcxError("too_large", `${MAX_PEOPLE} people have signed in, which is the most; ${advice}`);
  }
  const person = { ...personClaims, tokenIds: [], ...known, groups };
  return putCallers(transaction, person, oidc.groups, ({ id }) => !documents.get("revoked-token", id));
}

export function forgetPerson(transaction: Transaction, name: string): void {
  const person = transaction.documents.get("person", name);
  if (!person) throw new PcxError("not_found", `nobody has signed in as ${name}; \`pcx caller list\` shows who has`);
  unseat(transaction, person);
  transaction.remove("person", name);
}

function putCallers(
  transaction: Transaction,
  person: PersonDocument,
  groups: OidcSpec["groups"],
  keeps: (token: TokenDocument) => boolean = () => true,
): PersonDocument {
  const earlier = unseat(transaction, person).filter(keeps);
  const grants = person.groups.flatMap((group) => (Object.hasOwn(groups, group) && groups[group]) || []);
  const tokenIds = [...new Set(grants.map(workspaceOf))].sort().map((workspace) => {
    const given = grants.filter((grant) => workspaceOf(grant) === workspace);
    putCaller(transaction, { workspace, name: person.name }, joined(given), "file");
    const token = earlier.find((each) => each.workspace === workspace) ?? unheldToken(workspace, person.name);
    transaction.put("token", [token.id], token);
    return token.id;
  });
  const seated = { ...person, tokenIds };
  transaction.put("person", [person.name], seated);
  return seated;
}

/** Returns the tokens that it removed. What is put back is no change. */
function unseat(transaction: Transaction, { name, tokenIds }: PersonDocument): TokenDocument[] {
  const tokens = tokenIds.flatMap((id) => transaction.documents.get("token", id) ?? []);
  for (const { id, workspace } of tokens) {
    transaction.remove("token", id);
    transaction.remove("caller", workspace, name);
  }
  return tokens;
}

function unheldToken(workspace: string, caller: string): TokenDocument {
  return { ...digestToken(newToken()), workspace, caller, owner: "file", createdAt: new Date().toISOString() };
}

function workspaceOf({ workspace = DEFAULT_WORKSPACE }: GroupGrant): string {
  return workspace;
}

/** The highest role, and all that any of them lists. */
function joined(grants: readonly GroupGrant[]): CallerSpec {
  const role = ROLES.findLast((each) => grants.some((grant) => grant.role === each));
  const lists = LISTS.map((list) => [list, [...new Set(grants.flatMap((grant) => grant[list] ?? []))]] as const);
  return { kind: "person", role, ...Object.fromEntries(lists.filter(([, items]) => items.length > 0)) };
}
