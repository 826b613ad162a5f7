import type { Connection } from "../../../proto/api/admin.ts";
import type { ConfirmRule } from "../../../proto/config/connection.ts";
import type { Provider } from "../../../proto/models/providers.ts";
import type { Price } from "../../../proto/models/spec.ts";
import { parseObject } from "../../../proto/module/json.ts";
import { type Field, type InputField, type ListField, NUMBER, ONE_PER_LINE, splitLines } from "../../forms/fields.ts";
import { BUDGET, confirmLine, limitFields, parseConfirmLine } from "../common-fields.ts";
import { CREDENTIALS } from "./credentials.ts";

export const PROVIDERS: Readonly<Record<Provider, string>> = {
  anthropic: "Anthropic",
  openai: "OpenAI",
  openrouter: "OpenRouter",
  zai: "Z.ai",
  gemini: "Google Gemini",
  azure: "Azure OpenAI",
  bedrock: "Claude on Amazon Bedrock",
  vertex: "Claude on Google Vertex AI",
};

const ALLOW: InputField = {
  path: "allow",
  label: "Allowed requests",
  hint: "One rule a line, such as GET /repos/**. Default: all.",
  ...ONE_PER_LINE,
};
const CONFIRM: InputField = {
  path: "confirm",
  label: "Requests that a person confirms",
  hint: "One rule a line, such as DELETE /** or POST /refunds by finance, ada",
  control: "lines",
  codec: {
    format: (rules: ConfirmRule[]) => rules.map(confirmLine).join("\n"),
    parse: (text) => splitLines(text).map(parseConfirmLine),
  },
};
const INSIDE: InputField = {
  path: "private",
  label: "Inside addresses it may reach",
  hint: "One range a line, such as 10.20.0.0/16. Default: none.",
  ...ONE_PER_LINE,
};
const INTERCEPT: InputField = {
  path: "intercept",
  label: "Interception",
  control: { "": "On: proxied requests use it too", no: "Off" },
  codec: { format: (intercept: boolean) => (intercept ? "" : "no"), parse: () => false },
};
const PROTOCOL: InputField = {
  path: "http2",
  label: "Protocol",
  hint: "Toward the API. gRPC always goes in HTTP/2.",
  control: { "": "HTTP/1.1", yes: "HTTP/2" },
  codec: { format: (http2: boolean) => (http2 ? "yes" : ""), parse: Boolean },
};
const IDEMPOTENCY: InputField = {
  path: "idempotencyHeader",
  label: "Idempotency header",
  hint: "If the API honours one, such as Idempotency-Key. A workflow then resends a POST safely.",
};

const PRICES: ListField = {
  path: "prices",
  label: "Prices",
  hint: "In US dollars for a million tokens.",
  addLabel: "Add a price",
  columns: [
    { path: "model", label: "Model", required: true },
    { path: "input", label: "Input", required: true, codec: NUMBER },
    { path: "output", label: "Output", required: true, codec: NUMBER },
    { path: "cached", label: "Cache read", codec: NUMBER },
    { path: "cacheWrite", label: "Cache write", codec: NUMBER },
    // Text that is not a JSON object is sent as a key, so that the server's error quotes it.
    {
      path: "others",
      label: "Others, as JSON",
      codec: { format: JSON.stringify, parse: (text) => parseObject(text) ?? { [text]: null } },
    },
  ],
  toRows: (prices: Record<string, Price>) =>
    Object.entries(prices).map(([model, { input, output, cached, cacheWrite, ...others }]) => ({
      ...{ model, input, output, cached, cacheWrite },
      others: Object.keys(others).length > 0 ? others : undefined,
    })),
  fromRows: (rows) =>
    Object.fromEntries(rows.map(({ model, others, ...price }) => [model, { ...(others as object), ...price }])),
};

export const HEADERS: ListField = {
  path: "headers",
  label: "Headers on every request",
  hint: "Their values are never shown again.",
  addLabel: "Add a header",
  columns: [
    { path: "name", label: "Header name", required: true },
    { path: "value", label: "Value", required: true, control: "secret" },
    { path: "masked", label: "In replies", control: { "": "Left as it is", yes: "Masked" } },
  ],
  toRows: () => [],
  fromRows: (rows) =>
    Object.fromEntries(rows.map(({ name, value, masked }) => [name, masked ? { secret: value } : value])),
};

export const PASS_HEADERS: InputField = {
  path: "passHeaders",
  label: "Client headers to pass on",
  hint: "One a line, such as X-Forwarded-For. Default: none.",
  ...ONE_PER_LINE,
};

export const ENV: InputField = {
  path: "env",
  label: "Placeholder variables",
  hint: "One a line, such as GH_TOKEN. A program under pcx exec finds a placeholder in each. Default: a provider's own.",
  ...ONE_PER_LINE,
};

export const LIMITS: Field[] = [
  ...limitFields("limits"),
  { path: "breaker.failures", label: "Failures that open the breaker", codec: NUMBER },
  { path: "breaker.pause", label: "The breaker's pause", hint: "Such as 10s." },
];

export const TLS: Field[] = [
  { path: "tls.ca", label: "Trusted authority", control: "lines", hint: "PEM, in place of the usual ones." },
  { path: "tls.cert", label: "Client certificate", control: "lines", hint: "PEM, with its chain." },
  { path: "tls.key", label: "Client key", control: "secret-lines", hint: "Never shown. Give it with any change here." },
];

export interface Kind {
  readonly label: string;
  readonly endpoint: readonly Field[];
  /** The credential types on offer, the usual one first. `key` is an API key with no `auth.type`. */
  readonly credentials: readonly string[];
  readonly rules: readonly Field[];
  /** Those that few people need. */
  readonly advanced?: readonly Field[];
}

export const KINDS = {
  api: {
    label: "HTTP API",
    endpoint: [{ path: "url", label: "URL", required: true, hint: "Every request goes below it." }],
    credentials: [...Object.keys(CREDENTIALS), "none"],
    rules: [ALLOW, CONFIRM, INSIDE],
    advanced: [INTERCEPT, PROTOCOL, IDEMPOTENCY],
  },
  model: {
    label: "Model provider",
    endpoint: [
      { path: "provider", label: "Provider", control: PROVIDERS },
      { path: "url", label: "URL", hint: "Default: the provider's own, which follows a change of provider." },
      { path: "region", label: "Cloud region", hint: "For Bedrock and Vertex AI, such as us-east-1 or global." },
      { path: "project", label: "Cloud project", hint: "For Vertex AI." },
      { path: "apiVersion", label: "API version", hint: "For Azure. Default: its v1 API." },
    ],
    credentials: ["key", ...Object.keys(CREDENTIALS), "none"],
    rules: [
      { path: "models", label: "Models", hint: "One a line. Default: all.", ...ONE_PER_LINE },
      { ...ALLOW, hint: "One rule a line. Default: model calls, and no stored objects." },
      CONFIRM,
      INSIDE,
      PRICES,
      BUDGET,
    ],
    advanced: [
      {
        path: "features",
        label: "Features",
        hint: "The provider's own tools that may pass a list or budget.",
        ...ONE_PER_LINE,
      },
      { path: "drop", label: "Also left out", hint: "Request keys and beta flags, one a line.", ...ONE_PER_LINE },
      { path: "keep", label: "Never left out", hint: "Those to send to a cloud after all.", ...ONE_PER_LINE },
      INTERCEPT,
      PROTOCOL,
    ],
  },
  mail: {
    label: "Mail server",
    endpoint: [
      { path: "url", label: "URL", required: true, hint: "smtp://HOST:587 or smtps://HOST:465" },
      { path: "from", label: "Sender", hint: "Such as Ops <ops@example.com>." },
    ],
    credentials: ["basic", "oauth2", "none"],
    rules: [
      {
        path: "mail.recipientDomains",
        label: "Recipients' domains",
        hint: "One a line. Default: all.",
        ...ONE_PER_LINE,
      },
      { path: "mail.senders", label: "Other senders", hint: "One address a line.", ...ONE_PER_LINE },
      INSIDE,
      {
        path: "mail.starttls",
        label: "Encryption",
        control: { "": "TLS", no: "None: an inside relay, with no credential" },
        codec: { format: (starttls: boolean) => (starttls ? "" : "no"), parse: () => false },
      },
      { ...CONFIRM, label: "Mail that a person confirms", hint: "For every mail, write POST /" },
      { path: "mail.attempts", label: "Attempts", placeholder: "3", codec: NUMBER },
      { path: "mail.ehlo", label: "EHLO name", hint: "Default: the machine's full name, or the sender's domain." },
    ],
  },
  template: {
    label: "From a template",
    endpoint: [{ path: "url", label: "URL", hint: "Default: the template's." }],
    credentials: ["key", ...Object.keys(CREDENTIALS), "none"],
    rules: [],
  },
} satisfies Record<string, Kind>;

export function kindOf({ provider, url }: Connection): "api" | "model" | "mail" {
  if (provider) return "model";
  return /^\s*smtps?:/i.test(url) ? "mail" : "api";
}

export function describeCredential({ auth, tls }: Connection): string {
  if (!auth) return tls?.cert ? "Client certificate" : "None";
  if (auth.type === "vault-kubernetes") return "Vault Kubernetes login";
  return CREDENTIALS[auth.type]?.label ?? auth.type;
}
