/** The connections that references name. */
import type { ValidationError } from "../validation.ts";
import { isMailUrl } from "./mail.ts";
import { managerOf, referencesIn, type SecretKeys } from "./secret-reference.ts";
import type { ConnectionTemplate, DeclaredConnection } from "./templates.ts";

interface Declared {
  readonly templates?: Record<string, ConnectionTemplate> | undefined;
  readonly connections?: Record<string, DeclaredConnection> | undefined;
}

function managersOf(keys: SecretKeys): string[] {
  return referencesIn(keys).map(({ reference }) => managerOf(reference));
}

export function secretManagersIn({ templates = {}, connections = {} }: Declared): Set<string> {
  return new Set([...Object.values(templates), ...Object.values(connections)].flatMap(managersOf));
}

export function errorsInReferences({ templates = {}, connections = {} }: Declared): ValidationError[] {
  const declared = new Map(Object.entries(connections));

  function problemWith(manager: string, holder: string | undefined): string | undefined {
    const spec = declared.get(manager);
    if (!spec) return `names the connection ${manager}; declare it under connections, in the same workspace`;
    if ("extends" in spec)
      return `names ${manager}, whose template any admin could extend too; give a secret manager its own url and auth`;
    if (isMailUrl(spec.url)) return `names ${manager}, which is a mail server`;
    if (holder === undefined || !neededBy(manager).has(holder)) return undefined;
    return `names ${manager}, which cannot be asked without this very secret; write one of them out, or fetch it elsewhere`;
  }

  /** A set's iteration takes in what is added meanwhile. */
  function neededBy(manager: string): Set<string> {
    const needed = new Set([manager]);
    for (const name of needed) for (const next of managersOf(declared.get(name) ?? {})) needed.add(next);
    return needed;
  }

  return Object.entries({ templates, connections }).flatMap(([section, specs]) =>
    Object.entries<SecretKeys>(specs).flatMap(([name, spec]) =>
      referencesIn(spec).flatMap(({ path, reference }) => {
        const message = problemWith(managerOf(reference), section === "connections" ? name : undefined);
        return message ? { path: [section, name, ...path], message } : [];
      }),
    ),
  );
}
