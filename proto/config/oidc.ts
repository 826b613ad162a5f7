/** Signing in through an OpenID Connect provider. */
import { z } from "zod";
import { AddressRange, BaseUrl, keyword, listOf, Name } from "../fields.ts";
import { RightsSpec, ROLES } from "./caller.ts";
import { Certificates, Text } from "./credentials.ts";

/** The `@` keeps them apart from every declared caller. */
export const PersonName = z.string().regex(/^\w[\w.+'#-]{0,99}@[\w.-]{1,100}$/);
export const CallerName = z.union([Name, PersonName], "write a caller's name, such as ci or ada@example.com");

export function isFromProvider(callerName: string): boolean {
  return callerName.includes("@");
}

const GroupGrant = RightsSpec.pick({ connections: true, hosts: true, tools: true, dirs: true })
  .extend(RightsSpec.pick({ workflows: true, agents: true }).shape)
  .extend({ role: keyword(ROLES), workspace: Name.optional().describe("Default: default.") });
export type GroupGrant = z.infer<typeof GroupGrant>;

/** What comes from it cannot have been changed on the way. */
export function isSecureUrl(url: string): boolean {
  const { protocol, hostname = "" } = URL.parse(url) ?? {};
  return protocol === "https:" || (protocol === "http:" && /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname));
}

export const IssuerUrl = BaseUrl.refine(
  (url) => !/^\s*http:/i.test(url) || isSecureUrl(url),
  "write an https:// URL; http:// is for loopback alone",
);

export const OidcSpec = z.strictObject({
  issuer: IssuerUrl,
  clientId: Text.min(1),
  clientSecret: Text.min(1).optional().describe("Write-only. Left out for a public client."),
  clientAuth: keyword(["basic", "body"]).optional().describe("Where the secret is sent. Default: basic."),
  scopes: listOf(z.string().regex(/^\S+$/)).describe("Besides openid. Default: email and profile."),
  nameClaim: z.string().min(1).optional().describe("Default: email."),
  groupsClaim: z.string().min(1).optional().describe("Default: groups."),
  groups: z.record(z.string(), z.union([GroupGrant, z.array(GroupGrant).max(1000)])),
  private: listOf(AddressRange).describe("Inside ranges that the provider may be at."),
  tls: z.strictObject({ ca: Certificates }).optional(),
});
export type OidcSpec = z.infer<typeof OidcSpec>;

export type OidcDocument = Omit<OidcSpec, "clientSecret"> & { readonly secret?: string | undefined };

/** Someone who has signed in through the provider. They have a caller of this name in each of their workspaces. */
export interface PersonDocument {
  readonly name: string;
  /** The provider's own id for them, which never changes. */
  readonly subject: string;
  /** Those of `oidc.groups` that they were in when they last signed in. */
  readonly groups: readonly string[];
  /** One for each workspace. Nobody holds these tokens; sessions stand for them. */
  readonly tokenIds: readonly string[];
}

/** Has a gateway send one request to the provider. The answer is a `ProviderReply`. */
export interface ProviderRequest {
  readonly op: "oidc";
  readonly url: string;
  readonly headers: Readonly<Record<string, string>>;
  /** Only a request for tokens has one. It is posted, and the gateway adds the client's secret. */
  readonly form?: string | undefined;
}

export interface ProviderReply {
  readonly status: number;
  readonly type: string;
  readonly body: string;
}
