import { LRUCache } from "lru-cache";
import type { DenyFile } from "../../access/deny-file.ts";
import { Directory, type TokenIdentity } from "../../access/directory.ts";
import type { Keyring } from "../../access/keyring.ts";
import type { ClientCertificate } from "../../access/workloads/certificate.ts";
import type { Broadcast } from "../../mesh/mesh.ts";
import type { Replica } from "../../mesh/replica.ts";
import type { CallerSpec } from "../../proto/config/caller.ts";
import { Documents, type Named, type Owner } from "../../proto/config/documents.ts";
import type { Endpoint } from "../../proto/http.ts";
import type { CallContext } from "../../proto/module/call.ts";
import { denied, type Fault } from "../http/fault.ts";
import { Connections } from "./connections.ts";
import type { Principal } from "./principal.ts";
import { grantEnded, RelayTokens } from "./relay-tokens.ts";
import { SenderRules } from "./sender.ts";

const MAX_REMEMBERED_RIGHTS_CHARACTERS = 8_000_000;

function callerDisabled(name: string): Fault {
  return denied("caller disabled", `caller ${name} is disabled; \`pcx caller enable ${name}\` turns it on`);
}

/** The configuration as the gateway asks it: whose token is this, and what may they reach? */
export class Policy {
  readonly connections: Connections;
  readonly #relayTokens: RelayTokens;
  readonly #documents: Documents;
  readonly #directory: Directory;
  readonly #denyFile: DenyFile;
  // The directory makes new identities after each change, which retires the principals that were built on the old.
  readonly #principals = new WeakMap<TokenIdentity, Principal>();
  readonly #sendersOfCalls = new LRUCache<string, SenderRules>({
    maxSize: MAX_REMEMBERED_RIGHTS_CHARACTERS,
    sizeCalculation: (_, key) => key.length,
  });

  constructor(replica: Replica, keyring: Keyring, denyFile: DenyFile, broadcast: Broadcast) {
    this.#denyFile = denyFile;
    this.connections = new Connections(replica, keyring);
    this.#documents = new Documents(replica);
    this.#relayTokens = new RelayTokens(keyring, this.#documents);
    this.#directory = new Directory(this.#documents, {
      askForKeys: (issuer) => broadcast.publish("keys-needed", Buffer.from(issuer)),
    });
  }

  /** Undefined for a token that is unknown, revoked or expired. */
  identify(token: string): Principal | undefined {
    return this.#principalOf(this.#directory.identify(token));
  }

  /** Once it has passed, `identify` knows the JWT until it expires. */
  verify(jwt: string, client: string | undefined): Promise<Fault | undefined> {
    return this.#directory.verify(jwt, client);
  }

  expiredJwt(jwt: string): TokenIdentity | undefined {
    return this.#directory.expiredJwt(jwt);
  }

  identifyCertificate(certificate: ClientCertificate): Principal | Fault {
    const identity = this.#directory.identifyCertificate(certificate);
    return "code" in identity ? identity : (this.#principalOf(identity) as Principal);
  }

  /** A module's relay shows a sealed token, and that of `pcx exec` shows a caller's. */
  identifyRelay(token: string): Principal | undefined {
    return this.#principalOf(this.#relayTokens.identify(token) ?? this.#directory.identify(token));
  }

  /** The host has said whose call it is, and what rights they have. */
  principalOfCall(call: CallContext, module: string): Principal {
    const { workspace, caller, workflow, run, step, origin } = call;
    const { kind, name } = call.sender;
    const holder = { ...origin?.rights, workspace, name, owner: this.#ownerOf(workspace, name) };
    const key = kind + JSON.stringify(holder);
    const rules = this.#sendersOfCalls.get(key) ?? new SenderRules(holder, this.connections, kind);
    this.#sendersOfCalls.set(key, rules);
    const sender = kind === "caller" ? undefined : `${kind} ${name}`;
    const subject = this.#directory.subjectOf(origin?.tokenId);
    const attribution = { workspace, caller, tokenId: origin?.tokenId, subject, module, sender, workflow, run, step };
    return { ...attribution, rules, isDisabled: this.#isDisabled(workspace, caller), isInternal: false };
  }

  /** A caller as a host describes it, with no token. */
  principalOfCaller(caller: Named & CallerSpec): Principal {
    const { workspace, name } = caller;
    const rules = new SenderRules({ ...caller, owner: this.#ownerOf(workspace, name) }, this.connections);
    return { workspace, caller: name, rules, isDisabled: this.#isDisabled(workspace, name), isInternal: false };
  }

  /** pcx itself, which the log calls `caller`. It may use reserved connections, but their own rules hold for it too. */
  internalPrincipal(workspace: string, caller: string, connections: string[]): Principal {
    const rules = new SenderRules({ workspace, name: caller, connections, owner: "file" }, this.connections);
    return { workspace, caller, rules, isDisabled: false, isInternal: true };
  }

  /** Why the principal may send nothing at all. */
  whySuspended(principal: Principal): Fault | undefined {
    const { workspace, caller, module, tokenId, isDisabled } = principal;
    if (!isDisabled) return this.#denyFile.refusalFor({ workspace, name: caller }, tokenId, this.#directory);
    return RelayTokens.isRelay(principal) ? grantEnded(module as string) : callerDisabled(caller);
  }

  /** Why an open request must end now, if it must. Other changes let it finish under the rules that it began with. */
  whyRevoked(principal: Principal, connection?: string, destination?: Endpoint): Fault | undefined {
    const { workspace, tokenId } = principal;
    if (connection !== undefined && this.connections.isDisabled(workspace, connection)) {
      return denied("connection disabled", `connection ${connection} was disabled while this request was open`);
    }
    if (tokenId === undefined) return undefined;
    if (RelayTokens.isRelay(principal)) return this.#relayTokens.whyRevoked(principal, connection, destination);
    const identity = this.#directory.recheck(tokenId);
    if (!identity)
      return denied("token revoked", `token ${tokenId} was revoked or removed while this request was open`);
    return identity.disabled
      ? callerDisabled(identity.caller.name)
      : this.#denyFile.refusalFor(identity.caller, tokenId, this.#directory);
  }

  forget(changedKeys: readonly string[]): void {
    this.#sendersOfCalls.clear();
    this.#directory.forget(changedKeys);
    this.#relayTokens.forget();
    this.connections.forget(changedKeys);
  }

  #ownerOf(workspace: string, caller: string): Owner | undefined {
    return this.#documents.get("caller", workspace, caller)?.owner;
  }

  #isDisabled(workspace: string, caller: string): boolean {
    return this.#documents.get("disabled-caller", workspace, caller) !== undefined;
  }

  #principalOf(identity: TokenIdentity | undefined): Principal | undefined {
    const known = identity && this.#principals.get(identity);
    if (known || !identity) return known;
    const { caller, module, tokenId, expiresAt, disabled } = identity;
    const rules = module
      ? new SenderRules({ ...caller, name: module }, this.connections, "module", "network hosts")
      : new SenderRules(caller, this.connections);
    const subject = this.#directory.subjectOf(tokenId);
    const attribution = { workspace: caller.workspace, caller: caller.name, tokenId, subject, module };
    const principal = { ...attribution, rules, expiresAt, isDisabled: disabled, isInternal: false };
    this.#principals.set(identity, principal);
    return principal;
  }
}
