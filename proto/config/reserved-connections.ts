/** The connections that pcx keeps for itself: a secret manager's reads every key, and a receiver's can forge records. */
import type { Path, ValidationError } from "../validation.ts";
import type { Reservation } from "./connection.ts";
import { isMailUrl } from "./mail.ts";
import { managerOf, referencesIn, type SecretKeys } from "./secret-reference.ts";
import type { ConnectionTemplate, DeclaredConnection } from "./templates.ts";

interface Declared {
  readonly templates?: Record<string, ConnectionTemplate> | undefined;
  readonly connections?: Record<string, DeclaredConnection> | undefined;
  readonly exports?: Record<string, { readonly connection: string }> | undefined;
}

/** A place in the file that reserves a connection. */
interface Claim {
  readonly path: Path;
  readonly connection: string;
  readonly reservedFor: Reservation;
}

function claimsIn({ templates = {}, connections = {}, exports = {} }: Declared): Claim[] {
  const ofExports = Object.entries(exports).map(
    ([name, { connection }]): Claim => ({ path: ["exports", name, "connection"], connection, reservedFor: "exports" }),
  );
  const ofReferences = Object.entries({ templates, connections }).flatMap(([section, specs]) =>
    Object.entries<SecretKeys>(specs).flatMap(([name, spec]) =>
      referencesIn(spec).map(
        ({ path, reference }): Claim => ({
          path: [section, name, ...path],
          connection: managerOf(reference),
          reservedFor: "secrets",
        }),
      ),
    ),
  );
  return [...ofExports, ...ofReferences];
}

/** By the connection's name. */
export function reservationsIn(declared: Declared): Map<string, Reservation> {
  return new Map(claimsIn(declared).map(({ connection, reservedFor }) => [connection, reservedFor]));
}

export function errorsInReservations(workspace: Declared): ValidationError[] {
  const declared = new Map(Object.entries(workspace.connections ?? {}));

  function problemWith({ path: [section, holder], connection: name }: Claim): string | undefined {
    const spec = declared.get(name);
    // An admin could make or change one that the file does not own.
    if (!spec) return `names the connection ${name}; declare it under connections, in the same workspace`;
    if ("extends" in spec)
      return `names ${name}, whose template any admin could extend too; give ${name} its own url and auth`;
    if (isMailUrl(spec.url)) return `names ${name}, which is a mail server`;
    if (section !== "connections" || !neededBy(name).has(holder as string)) return undefined;
    return `names ${name}, which cannot be asked without this very secret; write one of them out, or fetch it elsewhere`;
  }

  /** A set's iteration takes in what is added meanwhile. */
  function neededBy(manager: string): Set<string> {
    const needed = new Set([manager]);
    for (const name of needed)
      for (const { reference } of referencesIn(declared.get(name) ?? {})) needed.add(managerOf(reference));
    return needed;
  }

  return claimsIn(workspace).flatMap((claim) => {
    const message = problemWith(claim);
    return message ? { path: claim.path, message } : [];
  });
}
