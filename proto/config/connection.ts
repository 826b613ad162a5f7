import { z } from "zod";
import { AddressRange, BaseUrl, checkedText, listOf, lowerCased } from "../fields.ts";
import { HOP_BY_HOP_HEADERS, PROXY_HEADERS } from "../http.ts";
import { CloudKeys, PROVIDER_URLS, Provider } from "../models/providers.ts";
import { Budgets, ModelPattern, Prices } from "../models/spec.ts";
import { check } from "../validation.ts";
import { Approvers } from "./approvers.ts";
import {
  AwsKeys,
  EMPTY_SCOPE,
  emptyScopesOf,
  GitHubApp,
  Google,
  HeaderText,
  Key,
  OAuth2,
  Text,
  Tls,
  VaultAppRole,
  VaultKubernetes,
} from "./credentials.ts";
import { Breaker, Limits } from "./limits.ts";
import { type Login, LoginInfo } from "./login.ts";
import { checkMailKeys, From, isMailUrl, MailRules } from "./mail.ts";
import { parsePathRule } from "./rule-syntax.ts";
import { orReference, type Resolved, SecretReference } from "./secret-reference.ts";
import { StandardWebhooks } from "./standard-webhooks.ts";

export const MAX_FIXED_HEADERS = 20;

export const AllowRule = checkedText((text) =>
  parsePathRule(text) ? undefined : `"${text}" is not a rule; write a method and a path, such as "GET /repos/**"`,
);

export const ConfirmRule = z.union([AllowRule, z.strictObject({ rule: AllowRule, approvers: Approvers.optional() })]);
export type ConfirmRule = z.infer<typeof ConfirmRule>;

const HeaderName = checkedText((name) => {
  if (!/^[!#$%&'*+.^`|~\w-]{1,100}$/.test(name)) return `"${name}" is not a header name`;
  const lower = name.toLowerCase();
  const reserved = HOP_BY_HOP_HEADERS.has(lower) || ["host", "content-length", "expect"].includes(lower);
  return reserved ? `the gateway sets ${name} itself; remove it` : undefined;
});

const AuthByType = z
  .discriminatedUnion("type", [
    z.strictObject({ type: z.literal("bearer"), token: orReference(Key) }),
    z.strictObject({
      type: z.literal("basic"),
      user: orReference(Text.refine((user) => !user.includes(":"), "a Basic user name may not hold ':'")),
      password: orReference(Text).default(""),
    }),
    z.strictObject({
      type: z.literal("header"),
      name: HeaderName,
      prefix: HeaderText.optional().describe("Text before the token, such as 'Token '."),
      token: orReference(Key),
    }),
    z.strictObject({
      type: z.literal("query"),
      name: z.string().min(1).max(100),
      token: orReference(Text.trim().min(1, "is empty")),
    }),
    OAuth2,
    GitHubApp,
    AwsKeys,
    Google,
    StandardWebhooks,
    VaultAppRole,
    VaultKubernetes,
  ])
  .superRefine((auth, context) => {
    for (const key of emptyScopesOf(auth)) context.addIssue({ code: "custom", path: [key], message: EMPTY_SCOPE });
  });

export const Auth = z.preprocess(
  (auth) => (auth instanceof Object && "type" in auth ? { ...auth, type: lowerCased(auth.type) } : auth),
  AuthByType,
) as z.ZodType<z.output<typeof AuthByType>, z.input<typeof AuthByType>>;
export type Auth = z.infer<typeof Auth>;
export type AuthOf<Type extends Auth["type"]> = Resolved<Extract<Auth, { type: Type }>>;

const FixedHeaders = z
  .record(HeaderName, z.union([HeaderText, z.strictObject({ secret: orReference(Key) })]))
  .refine((headers) => Object.keys(headers).length <= MAX_FIXED_HEADERS, `has more than ${MAX_FIXED_HEADERS} headers`);

const ProxyHeader = checkedText((name) =>
  PROXY_HEADERS.includes(name.toLowerCase())
    ? undefined
    : `"${name}" is none of the headers that this can let through, which are ${PROXY_HEADERS.join(", ")}`,
);

const VariableName = checkedText((name) =>
  /^[A-Za-z_]\w{0,99}$/.test(name) ? undefined : "is not a variable's name; write only the name, such as GH_TOKEN",
);

const ConnectionUrl = checkedText((text) => {
  if (!isMailUrl(text)) return check(BaseUrl, text).errors?.[0]?.message;
  const valid = URL.canParse(text) && /^\s*smtps?:\/\/([\w.-]+|\[[\da-f:.]+\])(:\d+)?\/?\s*$/i.test(text);
  return valid ? undefined : "write smtp://HOST:PORT or smtps://HOST:PORT, with any user and password under auth";
});

const ConnectionKeys = z.strictObject({
  url: ConnectionUrl.describe("Every request goes below this URL. For mail, smtp:// or smtps://."),
  auth: Auth.optional().describe("The credential. Write-only."),
  headers: FixedHeaders.optional().describe(
    "Set on every request. Values are write-only; `{ secret }` ones are masked in replies.",
  ),
  passHeaders: listOf(ProxyHeader).describe(
    "Headers that name a client, such as X-Forwarded-For, to pass on. Default: none.",
  ),
  idempotencyHeader: HeaderName.optional().describe(
    "The header by which the API knows a repeated request. A workflow then sends a POST again if its reply is lost.",
  ),
  env: listOf(VariableName).describe(
    "Variables that hold a placeholder for the key under `pcx exec`. Default: those of a provider's SDKs, or of AWS's.",
  ),
  allow: listOf(AllowRule).describe("Methods and paths below `url`. Default: all, or for a provider its model calls."),
  confirm: listOf(ConfirmRule).describe("Requests that wait for a person's yes, written as in `allow`."),
  intercept: z.boolean().optional().describe("Whether requests through the proxy to `url` get its key. Default: true."),
  limits: Limits.optional(),
  private: listOf(AddressRange).describe("Inside ranges that this connection alone may reach."),
  tls: Tls.optional(),
  http2: z.boolean().optional().describe("Sends every request in HTTP/2, as gRPC always is. Default: HTTP/1.1."),
  breaker: Breaker.optional(),
  from: From.optional().describe("For mail: the sender, unless a mail names another."),
  mail: MailRules.optional(),
  provider: Provider.optional().describe("Makes it a model provider. `url` and `auth.type` may then be left out."),
  ...CloudKeys,
  models: listOf(ModelPattern).describe("The provider's models that may be used. Default: all."),
  features: listOf(ModelPattern).describe(
    "The provider's tools and request keys that pass under a list of models or a budget, though pcx cannot judge them.",
  ),
  prices: Prices.optional().describe("By model, in US dollars for a million tokens."),
  budget: Budgets.optional(),
});

/** The provider whose default URL this is, if any. */
export function providerAt(url: string | undefined): Provider | undefined {
  const plain = URL.parse(url ?? "")?.href.replace(/\/+$/, "");
  return Object.entries(PROVIDER_URLS).find(([, own]) => own === plain)?.[0] as Provider | undefined;
}

function checkProviderUrl({ provider, url }: z.infer<typeof ConnectionKeys>, context: z.RefinementCtx): void {
  const owner = provider && providerAt(url);
  // The others speak OpenAI's API too, so that pairing may be meant.
  if (!owner || owner === provider || (provider === "openai" && owner !== "anthropic")) return;
  const message = `is the address of ${owner}, which would be sent the key for ${provider}; remove url, or change provider`;
  context.addIssue({ code: "custom", path: ["url"], message });
}

export const ConnectionSpec = ConnectionKeys.superRefine(checkMailKeys).superRefine(checkProviderUrl);
export type ConnectionSpec = z.infer<typeof ConnectionSpec>;

/** The part of a connection that is only ever stored sealed. */
export type ConnectionSecret = Pick<ConnectionSpec, "auth" | "headers"> & {
  readonly tlsKey?: string | SecretReference | undefined;
  /** A certificate that is written out is no secret, and is in the shape. */
  readonly tlsCert?: string | SecretReference | undefined;
  readonly login?: Login;
  /** For one that extends a template: the keys that it gave itself. */
  readonly own?: object;
};

/** What fetched values are checked with. */
export const ConnectionSecretKeys = ConnectionKeys.pick({ auth: true, headers: true, tls: true });

const Reservation = z.enum(["secrets", "exports"]);
export type Reservation = z.infer<typeof Reservation>;

/** The part that may be shown. */
export const ConnectionShape = ConnectionKeys.extend({
  extends: z.string().optional(),
  auth: z
    .object({
      type: z.string(),
      name: z.string().optional(),
      login: z.literal(true).optional().describe("Its tokens come from a login."),
    })
    .optional(),
  login: LoginInfo.optional(),
  headers: z.array(z.string()).optional(),
  tls: z.object({ ca: z.string().optional(), cert: z.string().optional() }).optional(),
  references: z.record(z.string(), SecretReference).optional().describe("By the key whose value is fetched."),
  reservedFor: Reservation.optional().describe("Only pcx, and a caller of pcx.yaml that names it in full, may use it."),
});
export type ConnectionShape = z.infer<typeof ConnectionShape>;

/** `URL` gives no origin for smtp. */
export function originOf(url: string): string {
  const { protocol, host } = new URL(url);
  return `${protocol}//${host.toLowerCase()}`;
}
