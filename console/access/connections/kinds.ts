import type { Connection } from "../../../proto/api/admin.ts";
import type { Price, Provider } from "../../../proto/models/spec.ts";
import { parseObject } from "../../../proto/module/json.ts";
import { BUDGET, limitsAt } from "../forms/shared.ts";
import { type Input, LIST, NUMBER, type Part, type Rows } from "../forms/spec.ts";
import { CREDENTIALS } from "./credentials.ts";

export const PROVIDERS: Readonly<Record<Provider, string>> = {
  anthropic: "Anthropic",
  openai: "OpenAI",
  openrouter: "OpenRouter",
  zai: "Z.ai",
};

const ALLOW: Input = {
  path: "allow",
  label: "Allowed requests",
  hint: "One rule a line, such as GET /repos/**. Default: all.",
  ...LIST,
};
const INSIDE: Input = {
  path: "private",
  label: "Inside addresses it may reach",
  hint: "One range a line, such as 10.20.0.0/16. Default: none.",
  ...LIST,
};

const PRICES: Rows = {
  path: "prices",
  label: "Prices",
  hint: "In US dollars for a million tokens.",
  add: "Add a price",
  columns: [
    { path: "model", label: "Model", required: true },
    { path: "input", label: "Input", required: true, codec: NUMBER },
    { path: "output", label: "Output", required: true, codec: NUMBER },
    { path: "cached", label: "Cache read", codec: NUMBER },
    { path: "cacheWrite", label: "Cache write", codec: NUMBER },
    // Text that is no object goes as a key, so that the server names the mistake.
    {
      path: "others",
      label: "Others, as JSON",
      codec: { show: JSON.stringify, read: (text) => parseObject(text) ?? { [text]: null } },
    },
  ],
  show: (prices: Record<string, Price>) =>
    Object.entries(prices).map(([model, { input, output, cached, cacheWrite, ...others }]) => ({
      ...{ model, input, output, cached, cacheWrite },
      others: Object.keys(others).length > 0 ? others : undefined,
    })),
  read: (rows) =>
    Object.fromEntries(rows.map(({ model, others, ...price }) => [model, { ...(others as object), ...price }])),
};

export const HEADERS: Rows = {
  path: "headers",
  label: "Headers on every request",
  hint: "Their values are never shown again.",
  add: "Add a header",
  columns: [
    { path: "name", label: "Header name", required: true },
    { path: "value", label: "Value", required: true },
    { path: "masked", label: "In replies", control: { "": "Left as it is", yes: "Masked" } },
  ],
  show: () => [],
  read: (rows) => Object.fromEntries(rows.map(({ name, value, masked }) => [name, masked ? { secret: value } : value])),
};

export const LIMITS: Part[] = [
  ...limitsAt("limits"),
  { path: "breaker.failures", label: "Failures that open the breaker", codec: NUMBER },
  { path: "breaker.pause", label: "The breaker's pause", hint: "Such as 10s." },
];

export const TLS: Part[] = [
  { path: "tls.ca", label: "Trusted authority", control: "lines", hint: "PEM, in place of the usual ones." },
  { path: "tls.cert", label: "Client certificate", control: "lines", hint: "PEM, with its chain." },
  { path: "tls.key", label: "Client key", control: "lines", hint: "Never shown. Give it with any change here." },
];

export interface Kind {
  readonly label: string;
  readonly where: readonly Part[];
  /** Its choices of credential, the usual one first. `key` is a key with no type. */
  readonly credentials: readonly string[];
  readonly rules: readonly Part[];
}

export const KINDS = {
  api: {
    label: "HTTP API",
    where: [{ path: "url", label: "URL", required: true, hint: "Every request goes below it." }],
    credentials: [...Object.keys(CREDENTIALS), "none"],
    rules: [ALLOW, INSIDE],
  },
  model: {
    label: "Model provider",
    where: [
      { path: "provider", label: "Provider", control: PROVIDERS },
      { path: "url", label: "URL", hint: "Default: the provider's own, which follows a change of provider." },
    ],
    credentials: ["key", ...Object.keys(CREDENTIALS), "none"],
    rules: [
      { path: "models", label: "Models", hint: "One a line. Default: all.", ...LIST },
      {
        path: "features",
        label: "Features",
        hint: "The provider's own tools that may pass a list or budget.",
        ...LIST,
      },
      { ...ALLOW, hint: "One rule a line. Default: model calls, and no stored objects." },
      INSIDE,
      PRICES,
      BUDGET,
    ],
  },
  mail: {
    label: "Mail server",
    where: [
      { path: "url", label: "URL", required: true, hint: "smtp://HOST:587 or smtps://HOST:465" },
      { path: "from", label: "Sender", hint: "Such as Ops <ops@example.com>." },
    ],
    credentials: ["basic", "oauth2", "none"],
    rules: [
      { path: "mail.recipientDomains", label: "Recipients' domains", hint: "One a line. Default: all.", ...LIST },
      { path: "mail.senders", label: "Other senders", hint: "One address a line.", ...LIST },
      INSIDE,
      { path: "mail.attempts", label: "Attempts", placeholder: "3", codec: NUMBER },
      { path: "mail.ehlo", label: "EHLO name", hint: "Default: the machine's full name, or the sender's domain." },
    ],
  },
  template: {
    label: "From a template",
    where: [{ path: "url", label: "URL", hint: "Default: the template's." }],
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
  return CREDENTIALS[auth.type]?.label ?? auth.type;
}
