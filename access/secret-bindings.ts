import type { DocumentKind, DocumentsByKind, Named } from "../proto/config/documents.ts";
import { caBinding } from "./ca.ts";
import { bindingOf } from "./connection-secret.ts";
import { moduleBinding } from "./module-settings.ts";

export function webhookBinding({ workspace, name }: Named): string {
  return `webhook ${workspace}/${name}`;
}

export function notifyBinding({ workspace }: { readonly workspace: string }): string {
  return `the notify rules of ${workspace}`;
}

/** The kinds of document that name a sealed secret, which they do in a field called `secret`. */
export type SealedKind = { [K in DocumentKind]: "secret" extends keyof DocumentsByKind[K] ? K : never }[DocumentKind];

/** What each kind's secret is sealed for. Rotating the key needs it to seal them again. */
export const BINDING_BY_KIND: { readonly [K in SealedKind]: (document: DocumentsByKind[K]) => string } = {
  connection: bindingOf,
  template: templateBinding,
  module: moduleBinding,
  "module-settings": moduleBinding,
  webhook: webhookBinding,
  notify: notifyBinding,
  oidc: oidcBinding,
  ca: caBinding,
};

export function oidcBinding({ issuer }: { readonly issuer: string }): string {
  return `the provider ${issuer}`;
}

export function templateBinding({ workspace, name }: Named): string {
  return `template ${workspace}/${name}`;
}
