import { LRUCache } from "lru-cache";
import type { DenyFile } from "../../access/deny-file.ts";
import { Directory, type Identity } from "../../access/directory.ts";
import type { Keyring } from "../../access/keyring.ts";
import type { Replica } from "../../mesh/replica.ts";
import { Documents, type Named } from "../../proto/documents.ts";
import type { CallContext } from "../../proto/module/call.ts";
import type { TrafficRecord } from "../../proto/traffic.ts";
import { denied, type Fault } from "../http/fault.ts";
import { Connections } from "./connections.ts";
import { grantEnded, Passes } from "./relay-tokens.ts";
import { Sender } from "./sender.ts";

const MAX_REMEMBERED_RIGHTS_CHARACTERS = 8_000_000;

function callerDisabled(name: string): Fault {
  return denied("caller disabled", `caller ${name} is disabled; \`pcx caller enable ${name}\` turns it on`);
}

/** The configuration as the gateway asks it: whose token is this, and what may they reach? */
export class Policy {
  readonly connections: Connections;
  readonly passes: Passes;
  readonly #documents: Documents;
  readonly #directory: Directory;
  readonly #denyFile: DenyFile;
  // The directory makes new identities after each change, which retires the senders that were built on the old.
  readonly #senders = new WeakMap<Identity, Sender>();
  readonly #sendersOfCalls = new LRUCache<string, Sender>({
    maxSize: MAX_REMEMBERED_RIGHTS_CHARACTERS,
    sizeCalculation: (_, key) => key.length,
  });

  constructor(replica: Replica, keyring: Keyring, denyFile: DenyFile) {
    this.#denyFile = denyFile;
    this.connections = new Connections(replica, keyring);
    this.#documents = new Documents(replica);
    this.passes = new Passes(keyring, this.#documents);
    this.#directory = new Directory(this.#documents);
  }

  identify(token: string): Identity | undefined {
    return this.#directory.identify(token);
  }

  /** Why a good token's holder may send nothing. */
  barTo(identity: Identity): Fault | undefined {
    if (identity.disabled && identity.module) return grantEnded(identity.module);
    return identity.disabled
      ? callerDisabled(identity.caller.name)
      : this.#denyFile.barTo(identity.caller, identity.tokenId);
  }

  /** The same, for a caller on whose behalf a host asks. */
  barToCaller(caller: Named, tokenId?: string): Fault | undefined {
    const disabled = this.#documents.get("disabled-caller", caller.workspace, caller.name);
    return disabled ? callerDisabled(caller.name) : this.#denyFile.barTo(caller, tokenId);
  }

  senderOf(identity: Identity): Sender {
    let sender = this.#senders.get(identity);
    if (!sender) {
      const { caller, module } = identity;
      sender = module
        ? new Sender({ ...caller, name: module }, this.connections, "module", "network hosts")
        : new Sender(caller, this.connections);
      this.#senders.set(identity, sender);
    }
    return sender;
  }

  /** The host has said whose call it is, and what rights they have. */
  senderOfCall({ workspace, sender: { kind, name }, origin }: CallContext): Sender {
    const holder = { ...origin?.rights, workspace, name };
    const key = kind + JSON.stringify(holder);
    const sender = this.#sendersOfCalls.get(key) ?? new Sender(holder, this.connections, kind);
    this.#sendersOfCalls.set(key, sender);
    return sender;
  }

  forget(changedKeys: readonly string[]): void {
    this.#sendersOfCalls.clear();
    this.#directory.forget();
    this.passes.forget();
    this.connections.forget(changedKeys);
  }

  /** Why an open request must end now, if it must. Other changes let it finish under the rules that it began with. */
  withdrawalOf(record: TrafficRecord): Fault | undefined {
    const { workspace, tokenId, connection } = record;
    if (connection !== undefined && this.connections.isDisabled(workspace, connection)) {
      return denied("connection disabled", `connection ${connection} was disabled while this request was open`);
    }
    if (tokenId === undefined) return undefined;
    if (Passes.wasShownFor(record)) return this.passes.withdrawalOf(record);
    const identity = this.#directory.recheck(tokenId);
    if (!identity)
      return denied("token revoked", `token ${tokenId} was revoked or removed while this request was open`);
    return this.barTo(identity);
  }
}
