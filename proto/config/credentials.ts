/** The credentials that a gateway has to work for: tokens that it obtains, signatures, and client certificates. */
import { createPrivateKey, type KeyObject, X509Certificate } from "node:crypto";
import { z } from "zod";
import { checkedText, keyword, numeric } from "../fields.ts";
import { KiB, MiB } from "../units.ts";
import { check, describeValidationError } from "../validation.ts";
import { orReference, type Resolved, vaultPath } from "./secret-reference.ts";

export const MAX_SECRET_LENGTH = 16 * KiB;

export const Text = z.string().max(MAX_SECRET_LENGTH);
export const HeaderText = Text.regex(
  /^[\t\x20-\x7e]*$/,
  "goes into a header, so it may hold only printable ASCII on one line",
);
export const Key = HeaderText.trim().min(1, "is empty");

/** YAML reads an id of digits as a number. */
const Id = z.union([Key, z.int().min(0)]);

export const TokenUrl = checkedText((text) => {
  const url = URL.parse(text);
  if (!/^https?:$/.test(url?.protocol ?? "")) return "write a URL that starts with https:// or http://";
  return url?.username || url?.password ? "a URL may not hold a user or password" : undefined;
}).max(2000);

function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

export const keyIn = (pem: string): KeyObject | undefined => attempt(() => createPrivateKey(pem));
export const certificateIn = (pem: string): X509Certificate | undefined => attempt(() => new X509Certificate(pem));

const NO_KEY = "holds no private key in PEM form; one with a passphrase must be decrypted first";
export const Certificates = checkedText((pem) =>
  certificateIn(pem) ? undefined : "holds no certificate in PEM form",
).max(MiB);
export const PrivateKey = checkedText((pem) => (keyIn(pem) ? undefined : NO_KEY)).max(MAX_SECRET_LENGTH);
const RsaKey = PrivateKey.refine((pem) => (keyIn(pem)?.asymmetricKeyType ?? "rsa") === "rsa", "must be an RSA key");

const Scope = z.union([Text, z.array(Text).max(100)]);

/** On each gateway's machine, whose `tokenFiles` setting must list it. */
export const TokenFile = z.string().regex(/^\/.{1,1000}$/, "write the file's whole path, starting with /");

export const OAuth2 = z
  .strictObject({
    type: z.literal("oauth2"),
    tokenUrl: TokenUrl.optional().describe("Without one, `pcx connection login` finds the endpoints."),
    authorizeUrl: TokenUrl.optional().describe("Where `pcx connection login` sends a person."),
    issuer: TokenUrl.optional().describe("Of a login. Default: the one that the API names."),
    authorizeParams: z.record(z.string().max(100), Text).optional().describe("More fields for the page of a login."),
    clientId: orReference(Id).optional().describe("Without one, `pcx connection login` registers a client."),
    clientSecret: orReference(Key).optional(),
    refreshToken: orReference(Key).optional().describe("Without one or a login, the grant is client_credentials."),
    scope: Scope.optional(),
    params: z.record(z.string().max(100), Text).optional().describe("More fields for the token request."),
    clientAuth: keyword(["basic", "body"]).optional().describe("Where the client's id and secret go. Default: basic."),
    user: Key.optional().describe("For mail: the mailbox to sign in as. Default: the address in `from`."),
  })
  .superRefine((auth, context) => {
    const complain = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
    const { tokenUrl, authorizeUrl, refreshToken } = auth;
    if (!tokenUrl && (authorizeUrl || refreshToken)) complain("tokenUrl", "is missing");
    if (auth.clientId === undefined && (tokenUrl || auth.clientSecret)) complain("clientId", "is missing");
    if (tokenUrl && !authorizeUrl && (auth.issuer || auth.authorizeParams))
      complain("authorizeUrl", "is missing; a login needs it beside tokenUrl");
    if (authorizeUrl && refreshToken)
      complain("refreshToken", "comes from the login; remove it, or remove authorizeUrl");
  });
export type OAuth2 = Resolved<z.infer<typeof OAuth2>>;

export const GitHubApp = z.strictObject({
  type: z.literal("github-app"),
  appId: Id,
  installationId: numeric(z.int().min(1)),
  privateKey: orReference(RsaKey),
  apiUrl: TokenUrl.optional().describe("Default: the origin of `url`, with /api/v3 if `url` has that."),
  repositories: z.array(z.string().max(200)).max(500).optional(),
  permissions: z.record(z.string().max(100), z.string().max(20)).optional(),
});
export type GitHubApp = Resolved<z.infer<typeof GitHubApp>>;

/** The keys that narrow a token and are empty. An issuer reads such a key as left out, and grants everything. */
export function emptyScopesOf(auth: object | undefined): string[] {
  return Object.entries(auth ?? {})
    .filter(([key]) => ["repositories", "permissions", "scope"].includes(key))
    .flatMap(([key, value]) => (value instanceof Object && Object.keys(value).length === 0 ? key : []));
}

export const EMPTY_SCOPE =
  "is empty, which the issuer would read as no limit; list what the token may reach, or remove the key to ask for all";

const AwsWord = z.string().regex(/^[\w-]{1,64}$/, "write it as AWS does, such as eu-west-1 or s3");

const AWS_KEY_FIELDS = ["accessKeyId", "secretAccessKey", "sessionToken"] as const;
const AWS_ROLE_FIELDS = ["tokenFile", "sessionName", "stsUrl"] as const;

export const AwsKeys = z
  .strictObject({
    type: z.literal("aws"),
    accessKeyId: orReference(Key).optional(),
    secretAccessKey: orReference(Key).optional(),
    sessionToken: orReference(Key).optional(),
    roleArn: z
      .string()
      .regex(/^arn:[\w-]+:iam:[!-~]{1,2000}$/, "write a role's ARN, such as arn:aws:iam::123456789012:role/pcx")
      .optional()
      .describe("In place of keys: a role to assume with the token in `tokenFile`."),
    tokenFile: TokenFile.optional(),
    sessionName: z
      .string()
      .regex(/^[\w+=,.@-]{2,64}$/, "write 2 to 64 letters, digits or any of _+=,.@-")
      .optional()
      .describe("What CloudTrail calls the role's session. Default: pcx."),
    stsUrl: TokenUrl.optional().describe("Default: AWS's own, in `region`."),
    region: AwsWord,
    service: AwsWord.toLowerCase(),
  })
  .superRefine((auth, context) => {
    const complain = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
    const hasRole = auth.roleArn !== undefined;
    for (const key of hasRole ? (["tokenFile"] as const) : (["accessKeyId", "secretAccessKey"] as const)) {
      if (auth[key] === undefined)
        complain(key, "is missing; give accessKeyId and secretAccessKey, or roleArn and tokenFile");
    }
    for (const key of hasRole ? AWS_KEY_FIELDS : AWS_ROLE_FIELDS) {
      if (auth[key] !== undefined) complain(key, `${hasRole ? "does not go" : "goes only"} with roleArn; remove it`);
    }
  });

const GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token";

/** What pcx reads of the JSON file that Google Cloud gives for a service account. */
const ServiceAccount = z.object({
  client_email: Key,
  private_key: RsaKey,
  private_key_id: Key.optional(),
  project_id: Key.optional(),
  token_uri: TokenUrl.default(GOOGLE_TOKEN_URL),
});

export function serviceAccountIn(json: string): z.infer<typeof ServiceAccount> {
  return ServiceAccount.parse(JSON.parse(json));
}

const ServiceAccountKey = checkedText((json) => {
  const parsed: unknown = attempt(() => JSON.parse(json));
  if (parsed === undefined) return "is not JSON; give a service account's key, or the path of its .json file";
  const [error] = check(ServiceAccount, parsed).errors ?? [];
  return error && `is not a service account's key (${describeValidationError(error)})`;
}).max(MAX_SECRET_LENGTH);

export const Google = z.strictObject({
  type: z.literal("google"),
  key: orReference(ServiceAccountKey).describe("A service account's key, in JSON."),
  scope: Scope.optional().describe("Default: https://www.googleapis.com/auth/cloud-platform."),
  subject: Key.optional().describe("The user to act as, under domain-wide delegation."),
});

const VaultLogin = {
  mount: vaultPath("approle").optional().describe("Where the auth method is enabled, if not under its own name."),
  namespace: Key.optional(),
};

export const VaultAppRole = z.strictObject({
  type: z.literal("vault-approle"),
  roleId: orReference(Key),
  secretId: orReference(Key).optional(),
  ...VaultLogin,
});

export const VaultKubernetes = z.strictObject({
  type: z.literal("vault-kubernetes"),
  role: Key,
  tokenFile: TokenFile,
  ...VaultLogin,
});

export const Tls = z
  .strictObject({
    ca: Certificates.optional().describe("Trusted in place of the usual authorities."),
    cert: orReference(Certificates).optional().describe("A client certificate, with its chain."),
    key: orReference(PrivateKey).optional().describe("The client certificate's key. Write-only."),
  })
  .superRefine(({ cert, key }, context) => {
    const complain = (field: string, message: string): void =>
      context.addIssue({ code: "custom", path: [field], message });
    if (cert === undefined && key === undefined) return;
    if (cert === undefined) return complain("cert", "is missing; give the certificate that this key is for");
    if (key === undefined) return complain("key", "is missing; give the key of this certificate");
    // References are checked again once they are fetched.
    if (typeof cert !== "string" || typeof key !== "string") return;
    const privateKey = keyIn(key);
    if (privateKey && certificateIn(cert)?.checkPrivateKey(privateKey) === false)
      complain("key", "is not the key of the first certificate in cert");
  });
