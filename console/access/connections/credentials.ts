import { type Field, type InputField, type ListField, ONE_PER_LINE } from "../../forms/fields.ts";

const text = (key: string, label: string, more?: Partial<InputField>): InputField => ({
  path: `auth.${key}`,
  label,
  required: true,
  ...more,
});
const secret = (key: string, label: string, more?: Partial<InputField>): InputField =>
  text(key, label, { control: "secret", ...more });
const OPTIONAL = { required: false };

function pairs(key: string, label: string, addLabel: string, control?: "secret"): ListField {
  return {
    path: `auth.${key}`,
    label,
    addLabel,
    columns: [
      { path: "name", label: "Name", required: true },
      { path: "value", label: "Value", required: true, control },
    ],
    toRows: () => [],
    fromRows: (rows) => Object.fromEntries(rows.map(({ name, value }) => [name, value])),
  };
}

/** Each `auth.type`, and its other keys. */
export const CREDENTIALS: Readonly<Record<string, { readonly label: string; readonly fields: readonly Field[] }>> = {
  bearer: { label: "Bearer token", fields: [secret("token", "Token")] },
  header: {
    label: "Key in a header",
    fields: [
      text("name", "Header", { placeholder: "X-API-Key" }),
      secret("token", "Key"),
      text("prefix", "Text before the key", { ...OPTIONAL, verbatim: true, hint: "Optional. Include any space." }),
    ],
  },
  query: { label: "Key in the query", fields: [text("name", "Parameter"), secret("token", "Key")] },
  basic: {
    label: "User and password",
    fields: [text("user", "User"), secret("password", "Password", { ...OPTIONAL, verbatim: true })],
  },
  oauth2: {
    label: "OAuth2",
    fields: [
      text("tokenUrl", "Token URL", { ...OPTIONAL, hint: "Leave all empty to log in to an MCP server." }),
      text("authorizeUrl", "Authorization URL", { ...OPTIONAL, hint: "With one, a person logs in." }),
      text("issuer", "Issuer", { ...OPTIONAL, hint: "For a login, in place of the two URLs." }),
      text("clientId", "Client id", OPTIONAL),
      secret("clientSecret", "Client secret", OPTIONAL),
      secret("refreshToken", "Refresh token", {
        ...OPTIONAL,
        hint: "Without one or a login, the grant is client_credentials.",
      }),
      text("scope", "Scope", OPTIONAL),
      text("clientAuth", "The client signs in", {
        ...OPTIONAL,
        control: { "": "In a Basic header", body: "In the body" },
      }),
      pairs("params", "More fields for the token request", "Add a field", "secret"),
      pairs("authorizeParams", "More fields for the login page", "Add a login field"),
    ],
  },
  "github-app": {
    label: "GitHub App",
    fields: [
      text("appId", "App id"),
      text("installationId", "Installation id"),
      text("privateKey", "Private key", { control: "secret-lines", hint: "In PEM form." }),
      text("repositories", "Repositories", {
        ...OPTIONAL,
        ...ONE_PER_LINE,
        hint: "One a line. Default: all it is given.",
      }),
      text("apiUrl", "API URL", { ...OPTIONAL, hint: "Default: worked out from the connection's URL." }),
      pairs("permissions", "Narrower permissions", "Add a permission"),
    ],
  },
  "standard-webhooks": {
    label: "Signed webhooks",
    fields: [
      secret("secret", "Signing secret", { hint: "whsec_ and then base64." }),
      secret("previousSecret", "Previous secret", { ...OPTIONAL, hint: "Signs too, while the receiver changes over." }),
    ],
  },
  aws: {
    label: "AWS keys",
    fields: [
      text("accessKeyId", "Access key id"),
      secret("secretAccessKey", "Secret access key"),
      text("region", "Region", { hint: "Such as eu-west-1." }),
      text("service", "Service", { hint: "Such as s3." }),
      secret("sessionToken", "Session token", OPTIONAL),
    ],
  },
  "vault-approle": {
    label: "Vault AppRole",
    fields: [
      text("roleId", "Role id"),
      secret("secretId", "Secret id", OPTIONAL),
      text("mount", "Mount", { ...OPTIONAL, placeholder: "approle" }),
      text("namespace", "Namespace", OPTIONAL),
    ],
  },
  google: {
    label: "Google service account",
    fields: [
      text("key", "Key", { control: "secret-lines", hint: "The text of its JSON file." }),
      text("scope", "Scope", { ...OPTIONAL, hint: "Default: all of Google Cloud that the account may use." }),
      text("subject", "User to act as", { ...OPTIONAL, hint: "Optional. For domain-wide delegation." }),
    ],
  },
};

/** A key with no `auth.type`. The provider or the template says how it is sent. */
export const API_KEY = secret("token", "API key");
export const MAILBOX = text("user", "Mailbox", { ...OPTIONAL, hint: "Default: the sender's address." });
