import { openUsableSecret } from "../../access/connection-secret.ts";
import type { Keyring } from "../../access/keyring.ts";
import type { Replica } from "../../mesh/replica.ts";
import type { Reservation } from "../../proto/config/connection.ts";
import { type ConnectionDocument, Documents, documentKey } from "../../proto/config/documents.ts";
import { isMailUrl } from "../../proto/config/mail.ts";
import { originKey } from "../upstream/destination.ts";
import { basePathOf, type Connection, compileConnection, pathBelow } from "./connection.ts";
import type { Mount } from "./intercepted-origin.ts";

export interface KeyPlaces {
  readonly headers: ReadonlySet<string>;
  readonly parameters: ReadonlySet<string>;
}

/** The configured connections, each compiled on first use and again after it changes. */
export class Connections {
  readonly #replica: Replica;
  readonly #documents: Documents;
  readonly #keyring: Keyring;
  readonly #compiled = new Map<string, Connection>();
  /** By workspace, then by `originKey`. */
  readonly #mounts = new Map<string, Map<string, Mount[]>>();
  readonly #listed = new Map<string, ConnectionDocument[]>();
  readonly #keyPlaces = { headers: new Set<string>(), parameters: new Set<string>() };

  constructor(replica: Replica, keyring: Keyring) {
    this.#replica = replica;
    this.#documents = new Documents(replica);
    this.#keyring = keyring;
    for (const document of this.#documents.list("connection")) this.#noteKeyPlace(document);
  }

  /** Where connections take their keys, and so where a caller's SDK may have put its token. */
  get keyPlaces(): KeyPlaces {
    return this.#keyPlaces;
  }

  /** Who may decide on a held request whose rule names nobody. */
  get requestApprovers(): readonly string[] | undefined {
    return this.#documents.get("approval-policy")?.approvers?.request;
  }

  /** Throws if its secret cannot be opened or used. */
  get(workspace: string, name: string): Connection | undefined {
    const key = documentKey("connection", workspace, name);
    const known = this.#compiled.get(key);
    if (known) return known;
    const document = this.#documents.get("connection", workspace, name);
    if (!document) return undefined;
    const connection = compileConnection(document, openUsableSecret(document, this.#keyring, this.#replica));
    this.#compiled.set(key, connection);
    return connection;
  }

  /** The connections whose URL holds this one, each with the path below it. */
  covering(workspace: string, origin: string, pathname: string): { name: string; below: string }[] {
    return this.#documents.list("connection", workspace).flatMap(({ name, url }) => {
      const base = new URL(url);
      const below = pathBelow({ origin: base.origin, basePath: basePathOf(base) }, { origin, pathname });
      return below === undefined ? [] : [{ name, below }];
    });
  }

  /** Those on an origin that have not opted out of interception. It is the same list until a connection changes. */
  mountedAt(workspace: string, origin: URL): readonly Mount[] | undefined {
    return (this.#mounts.get(workspace) ?? this.#findMounts(workspace)).get(originKey(origin));
  }

  /** Those of a workspace that speak HTTP. It is the same list until a connection changes. */
  listed(workspace: string): readonly ConnectionDocument[] {
    const documents =
      this.#listed.get(workspace) ?? this.#documents.list("connection", workspace).filter(({ url }) => !isMailUrl(url));
    this.#listed.set(workspace, documents);
    return documents;
  }

  isDisabled(workspace: string, name: string): boolean {
    return this.#documents.get("disabled-connection", workspace, name) !== undefined;
  }

  reservedFor(workspace: string, name: string): Reservation | undefined {
    return this.#documents.get("connection", workspace, name)?.reservedFor;
  }

  forget(changedKeys: readonly string[]): void {
    for (const key of changedKeys) {
      if (!key.startsWith(documentKey("connection", ""))) continue;
      this.#compiled.delete(key);
      this.#mounts.delete(key.split("/")[1] as string);
      this.#listed.delete(key.split("/")[1] as string);
      const document = this.#replica.get(key)?.value as ConnectionDocument | undefined;
      if (document) this.#noteKeyPlace(document);
    }
  }

  #findMounts(workspace: string): Map<string, Mount[]> {
    const byOrigin = new Map<string, Mount[]>();
    for (const { name, url: written, intercept = true } of this.listed(workspace)) {
      if (!intercept) continue;
      const url = new URL(written);
      const mounts = byOrigin.get(originKey(url)) ?? [];
      mounts.push({ name, origin: url.origin, basePath: basePathOf(url) });
      byOrigin.set(originKey(url), mounts);
    }
    this.#mounts.set(workspace, byOrigin);
    return byOrigin;
  }

  #noteKeyPlace({ auth }: ConnectionDocument): void {
    if (auth?.name) this.#keyPlaces[auth.type === "query" ? "parameters" : "headers"].add(auth.name.toLowerCase());
  }
}
