import type { ConnectionShape } from "../config/connection.ts";
import { defaultUrlOf, type Provider } from "../models/providers.ts";

/** Most programs send no request until they have a key. The gateway replaces whatever they send. */
const PLACEHOLDER = "pcx-placeholder";

const AWS_KEYS = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];

/** What each provider's SDKs read. */
const SDK_VARIABLES: Readonly<Record<Provider, { readonly keys: string[]; readonly baseUrl?: string }>> = {
  anthropic: { keys: ["ANTHROPIC_API_KEY"], baseUrl: "ANTHROPIC_BASE_URL" },
  openai: { keys: ["OPENAI_API_KEY", "CODEX_API_KEY"], baseUrl: "OPENAI_BASE_URL" },
  openrouter: { keys: ["OPENROUTER_API_KEY"] },
  zai: { keys: ["ZAI_API_KEY"] },
  gemini: { keys: ["GEMINI_API_KEY"] },
  azure: { keys: ["AZURE_OPENAI_API_KEY"] },
  bedrock: { keys: AWS_KEYS },
  // Google's libraries take a file, and no key.
  vertex: { keys: [] },
};

type Connection = Pick<ConnectionShape, "url" | "env" | "provider" | "auth">;

/** The variables that make a program use these connections. None holds a secret. */
export function placeholdersOf(connections: readonly Connection[]): Record<string, string> {
  const placeholders = connections.flatMap(variablesOf).map((name) => [name, PLACEHOLDER]);
  return { ...Object.fromEntries(placeholders), ...baseUrlsOf(connections) };
}

function variablesOf({ env, provider, auth }: Connection): readonly string[] {
  if (env) return env;
  if (provider) return SDK_VARIABLES[provider].keys;
  return auth?.type === "aws" ? AWS_KEYS : [];
}

/** An SDK is pointed elsewhere only if no connection is at its provider's usual address. */
function baseUrlsOf(connections: readonly Connection[]): Record<string, string> {
  const entries = Object.entries(SDK_VARIABLES).flatMap(([provider, { baseUrl }]) => {
    const urls = connections.filter((each) => each.provider === provider && !each.env).map(({ url }) => url);
    const isUsual = urls.some((url) => url.replace(/\/$/, "") === defaultUrlOf({ provider }));
    return baseUrl && urls[0] && !isUsual ? [[baseUrl, urls[0]]] : [];
  });
  return Object.fromEntries(entries);
}
