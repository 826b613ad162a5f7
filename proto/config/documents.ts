import type { AgentDocument } from "../agent/spec.ts";
import type { Approval, ApprovalPolicy, SubjectDocument } from "../api/approvals.ts";
import type { CustomModuleDocument, CustomPolicy, VersionDocument } from "../api/custom-modules.ts";
import type { StoredAlias } from "../models/alias.ts";
import type { ModuleShape, NodeConfig } from "../module/config.ts";
import type { ExportDocument } from "../telemetry/export.ts";
import type { WaitingWorkflow, WebhookDocument, WorkflowDocument } from "../workflow/documents.ts";
import type { CaDocument } from "./ca.ts";
import type { CallerSpec } from "./caller.ts";
import type { ConnectionShape } from "./connection.ts";
import type { IssuerDocument, IssuerKeysDocument } from "./issuers.ts";
import type { Limits } from "./limits.ts";
import type { NotifyDocument } from "./notify.ts";
import type { OidcDocument, PersonDocument } from "./oidc.ts";

/** Who may change a document: what the file declares, only the file changes or removes. */
export type Owner = "file" | "api";

export interface Named {
  readonly workspace: string;
  readonly name: string;
}

export type ConnectionDocument = Named & ConnectionShape & { readonly owner: Owner; readonly secret?: string };
export type CallerDocument = Named & CallerSpec & { readonly owner: Owner };
/** `package` is a blob's hash, and `secret` holds the settings. */
export type ModuleDocument = Named &
  ModuleShape & { readonly owner: Owner; readonly package?: string; readonly secret?: string };

export interface TokenDocument {
  readonly id: string;
  readonly hash: string;
  readonly workspace: string;
  readonly caller: string;
  readonly label?: string | undefined;
  readonly owner: Owner;
  readonly createdAt: string;
  readonly expiresAt?: string;
  /** It belongs to one run of `pcx exec`. */
  readonly exec?: boolean;
  /** The id of the caller's own token that asked for this one, and without which this one is not valid. */
  readonly parent?: string;
}

/** A document apart from the one it switches off, so that it outlasts any change to that one. */
interface SwitchDocument {
  readonly workspace: string;
}

/** The configuration, by kind of document. A document's key is its kind and its name, joined by `/`. */
export interface DocumentsByKind {
  workspace: { readonly name: string; readonly owner: Owner };
  connection: ConnectionDocument;
  template: Named & { readonly owner: Owner; readonly secret: string };
  caller: CallerDocument;
  alias: Named & StoredAlias & { readonly owner: Owner };
  export: ExportDocument;
  token: TokenDocument;
  issuer: IssuerDocument;
  "issuer-keys": IssuerKeysDocument;
  module: ModuleDocument;
  /** Those that were saved through the API. */
  "module-settings": Named & { readonly secret: string };
  "custom-module": CustomModuleDocument;
  "module-version": VersionDocument;
  /** One document. */
  "custom-policy": CustomPolicy;
  node: NodeConfig & { readonly name: string };
  workflow: WorkflowDocument;
  "waiting-workflow": WaitingWorkflow;
  webhook: WebhookDocument;
  "paused-workflow": SwitchDocument;
  agent: AgentDocument;
  /** One for each workspace. */
  notify: NotifyDocument;
  approval: Approval;
  "approval-subject": SubjectDocument;
  /** One document. */
  "approval-policy": ApprovalPolicy;
  /** One document. */
  oidc: OidcDocument;
  person: PersonDocument;
  /** One document. */
  ca: CaDocument;
  "disabled-connection": SwitchDocument;
  "disabled-caller": SwitchDocument;
  /** It names its caller for the audit log, since it outlasts its token. Format 1 may leave that out. */
  "revoked-token": SwitchDocument & { readonly caller?: string };
  /** One document: the key that seals new secrets. */
  "secrets-key": { readonly id: string };
}
export type DocumentKind = keyof DocumentsByKind;

export function documentKey(kind: DocumentKind, ...name: string[]): string {
  return [kind, ...name].join("/");
}

interface Store {
  get(key: string): { readonly value: unknown } | undefined;
  entries(prefix: string): Iterable<readonly [string, { readonly value: unknown }]>;
}

const upgradedCallers = new WeakMap<object, CallerDocument>();

/** Format 1 may hold a caller's `perHost` inside its `limits`. Every read gives the same object, as caches expect. */
function upgraded(kind: DocumentKind, stored: unknown): unknown {
  const caller = stored as CallerDocument & { limits: { perHost?: Limits } };
  if (kind !== "caller" || !caller?.limits?.perHost) return stored;
  if (!upgradedCallers.has(caller)) {
    const { perHost, ...limits } = caller.limits;
    upgradedCallers.set(caller, { ...caller, limits, perHost });
  }
  return upgradedCallers.get(caller);
}

/** A typed view of a replica. */
export class Documents {
  readonly #store: Store;

  constructor(store: Store) {
    this.#store = store;
  }

  get<K extends DocumentKind>(kind: K, ...name: string[]): DocumentsByKind[K] | undefined {
    return upgraded(kind, this.#store.get(documentKey(kind, ...name))?.value) as DocumentsByKind[K] | undefined;
  }

  /** In order of name, within a workspace if one is given. */
  list<K extends DocumentKind>(kind: K, ...within: string[]): DocumentsByKind[K][] {
    const entries = this.#store.entries(documentKey(kind, ...within, ""));
    return Array.from(entries, ([, entry]) => upgraded(kind, entry.value) as DocumentsByKind[K]);
  }
}
