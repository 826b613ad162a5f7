import { hash } from "node:crypto";
import { Counter, Gauge, type Registry } from "prom-client";
import {
  type Fetched,
  fetchedKeyOf,
  resolveSecret,
  type StoredSecrets,
  secretKeysOf,
} from "../../access/fetched-secrets.ts";
import type { Replica } from "../../mesh/replica.ts";
import type { ConnectionSecret } from "../../proto/config/connection.ts";
import { type ConnectionDocument, Documents, documentKey } from "../../proto/config/documents.ts";
import { managerOf, refreshMsOf, type SecretKeys, type SecretReference } from "../../proto/config/secret-reference.ts";
import { PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import type { TokenStore } from "../credentials/token-store.ts";
import { onFirstUse } from "../http/first-use.ts";
import { type Connection, compileResolved } from "../policy/connection.ts";
import type { ConnectionWarnings } from "../telemetry/warnings.ts";
import type { ManagerDeps } from "./managers.ts";
import { SecretSource } from "./secret-source.ts";

const loadManagers = onFirstUse(() => import("./managers.ts"));

export interface FetchedSecretsDeps extends ManagerDeps {
  readonly replica: Replica;
  readonly store: TokenStore<StoredSecrets>;
  readonly warnings: ConnectionWarnings;
  readonly registry: Registry;
}

/** The connections that share one set of values. */
interface Group {
  readonly key: string;
  readonly source: SecretSource;
  /** By document key. */
  readonly members: Map<string, ConnectionDocument>;
  /** The document keys of the connections that it is fetched on. */
  readonly managers: readonly string[];
}

/** One connection with references, under one version of its configuration. */
interface Binding {
  readonly document: ConnectionDocument;
  readonly unresolved: ConnectionSecret;
  readonly source: SecretSource;
  latest?: Resolution;
}

interface Resolution {
  readonly binding: Binding;
  readonly connection: Connection;
  readonly values: readonly string[];
}

const referencesOf = (document: ConnectionDocument): SecretReference[] => Object.values(document.references ?? {});

/** Keeps the secrets that connections name in secret managers at hand, so that no request has to fetch one. */
export class FetchedSecrets {
  readonly #deps: FetchedSecretsDeps;
  readonly #fetches: Counter;
  readonly #groups = new Map<string, Group>();
  /** By document key. */
  readonly #groupOf = new Map<string, Group>();
  readonly #bindings = new WeakMap<Connection, Binding>();
  readonly #resolutions = new WeakMap<Connection, Resolution>();

  constructor(deps: FetchedSecretsDeps) {
    this.#deps = deps;
    const registers = [deps.registry];
    this.#fetches = new Counter({
      name: "pcx_gateway_secret_fetches_total",
      help: "Times that this gateway asked secret managers for a connection's secrets.",
      labelNames: ["workspace", "outcome"],
      registers,
    });
    const age: Gauge = new Gauge({
      name: "pcx_gateway_secret_age_seconds",
      help: "Since a secret manager last gave a connection's secrets.",
      labelNames: ["workspace", "connection"],
      aggregator: "max",
      registers,
      collect: () => this.#reportAges(age),
    });
  }

  start(): void {
    const documents = new Documents(this.#deps.replica).list("connection").filter(({ references }) => references);
    this.follow(documents.map(({ workspace, name }) => documentKey("connection", workspace, name)));
  }

  /** Call once the policy and the warnings have forgotten these keys. */
  follow(changedKeys: readonly string[]): void {
    const changed = new Set(changedKeys.filter((key) => key.startsWith(documentKey("connection", ""))));
    if (changed.size === 0) return;
    const touched = new Set<Group | undefined>();
    for (const key of changed) {
      touched.add(this.#leave(key));
      touched.add(this.#join(key));
    }
    for (const group of this.#groups.values()) {
      if (group.members.size === 0) {
        void group.source.close();
        this.#groups.delete(group.key);
      } else if (touched.has(group) || group.managers.some((key) => changed.has(key))) void group.source.look();
    }
  }

  /** The connection with its credential. It waits only if this process has not seen the values yet. */
  resolve(connection: Connection): Connection | Promise<Connection> {
    if (!connection.unresolved) return connection;
    const binding = this.#bindingOf(connection);
    return binding.source.fetched ? this.#latest(binding) : binding.source.loaded.then(() => this.#latest(binding));
  }

  /** Asks the manager now, and fails if that fails, even though the last values serve. */
  async fetchNow(connection: Connection): Promise<Connection> {
    const binding = this.#bindingOf(connection);
    await binding.source.fetchNow();
    if (binding.source.failure) throw new PcxError("unavailable", binding.source.failure);
    return this.#latest(binding);
  }

  /** Whether `replace` could give anything. */
  mayReplace(refused: Connection): boolean {
    const resolution = this.#resolutions.get(refused);
    return resolution?.binding.source.mayReplace(resolution.values) === true;
  }

  /** The upstream has refused this connection's credential. Gives the connection with newer values, if there are any. */
  async replace(refused: Connection): Promise<Connection | undefined> {
    const resolution = this.#resolutions.get(refused);
    if (!resolution) return undefined;
    const { binding, values } = resolution;
    await binding.source.lookEarly(values);
    return binding.source.holds(values) ? undefined : this.#latest(binding);
  }

  /** Schedules no more fetches. Resolves when those under way have given up their leases. */
  close(): Promise<unknown> {
    return Promise.all(Array.from(this.#groups.values(), ({ source }) => source.close()));
  }

  #leave(key: string): Group | undefined {
    const group = this.#groupOf.get(key);
    group?.members.delete(key);
    this.#groupOf.delete(key);
    return group;
  }

  #join(key: string): Group | undefined {
    const document = this.#deps.replica.get(key)?.value as ConnectionDocument | undefined;
    const connection = document?.references && this.#open(document);
    if (!connection?.unresolved) return undefined;
    const { unresolved } = connection;
    const groupKey = fetchedKeyOf(connection.document, unresolved);
    const group = this.#groups.get(groupKey) ?? this.#newGroup(groupKey, connection.document, unresolved);
    group.members.set(key, connection.document);
    this.#groups.set(groupKey, group);
    this.#groupOf.set(key, group);
    this.#bindings.set(connection, { document: connection.document, unresolved, source: group.source });
    return group;
  }

  /** Each request to one that cannot be opened is told why. */
  #open({ workspace, name }: ConnectionDocument): Connection | undefined {
    try {
      return this.#deps.connections.get(workspace, name);
    } catch {
      return undefined;
    }
  }

  #newGroup(key: string, first: ConnectionDocument, secret: ConnectionSecret): Group {
    const { replica, store } = this.#deps;
    const { workspace } = first;
    const members = new Map<string, ConnectionDocument>();
    const managers = referencesOf(first).map((reference) => documentKey("connection", workspace, managerOf(reference)));
    const source: SecretSource = new SecretSource(key, {
      store,
      fetch: () => this.#fetch(workspace, secretKeysOf(first, secret)),
      terms: () => hash("sha256", JSON.stringify(managers.map((manager) => replica.get(manager)?.value))),
      refreshMs: () =>
        [...members.values()]
          .flatMap(referencesOf)
          .reduce((least, each) => Math.min(least, refreshMsOf(each)), Infinity),
      onLooked: () => {
        for (const member of members.values()) this.#deps.warnings.set(member, "secret", warningOf(member, source));
      },
    });
    return { key, source, members, managers };
  }

  async #fetch(workspace: string, keys: SecretKeys): Promise<readonly string[]> {
    let outcome = "failed";
    try {
      const { fetchValues } = await loadManagers();
      const values = await fetchValues(workspace, keys, this.#deps);
      outcome = "fetched";
      return values;
    } finally {
      this.#fetches.inc({ workspace, outcome });
    }
  }

  /** The policy may have compiled the connection again, or opened it only now. */
  #bindingOf(connection: Connection): Binding {
    const { workspace, name } = connection.document;
    if (!this.#bindings.has(connection)) this.follow([documentKey("connection", workspace, name)]);
    const binding = this.#bindings.get(connection);
    if (binding) return binding;
    throw new PcxError("unavailable", `connection ${name} has just changed, and nothing was sent; try again`);
  }

  #latest(binding: Binding): Connection {
    const { document, unresolved, source, latest } = binding;
    const { fetched } = source;
    if (!fetched) throw new PcxError("unavailable", `${warningOf(document, source)}. Nothing was sent`);
    if (latest?.values === fetched.values) return latest.connection;
    const connection =
      latest && source.holds(latest.values) ? latest.connection : compile(document, unresolved, fetched);
    binding.latest = { binding, connection, values: fetched.values };
    this.#resolutions.set(connection, binding.latest);
    return connection;
  }

  #reportAges(gauge: Gauge): void {
    gauge.reset();
    for (const { source, members } of this.#groups.values()) {
      if (!source.fetched) continue;
      const seconds = (Date.now() - source.fetched.fetchedAt) / SECOND;
      for (const { workspace, name } of members.values()) gauge.set({ workspace, connection: name }, seconds);
    }
  }
}

function compile(document: ConnectionDocument, secret: ConnectionSecret, { values, previous }: Fetched): Connection {
  const former = previous && compileResolved(document, resolveSecret(document, secret, previous));
  return compileResolved(document, resolveSecret(document, secret, values), former?.secrets);
}

function warningOf({ name }: ConnectionDocument, { fetched, failure }: SecretSource): string | undefined {
  if (failure === undefined) return undefined;
  if (!fetched) return `connection ${name} has no secret yet: ${failure}`;
  return `connection ${name} uses the secret that it fetched at ${new Date(fetched.fetchedAt).toISOString()}: ${failure}`;
}
