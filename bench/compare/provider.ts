import { randomBytes } from "node:crypto";
import { fileURLToPath } from "node:url";
import { TOKEN } from "../pcx.ts";
import type { Stage } from "../stage.ts";
import { makeIdentity } from "../upstream.ts";
import type { Contender } from "./rounds.ts";

const SERVER = fileURLToPath(new URL("provider-server.js", import.meta.url));

export interface Provider {
  readonly pid: number;
  readonly url: string;
  readonly key: string;
  readonly ca: string;
  /** For a pcx that has it as the connections `ai` and `claude`, with a list of models, prices and a budget in force. */
  readonly config: object;
}

export async function startProvider(stage: Stage): Promise<Provider> {
  const key = `sk-bench-${randomBytes(16).toString("hex")}`;
  const [ca = "", keyFile = ""] = makeIdentity(stage);
  const provider = stage.start([process.execPath, SERVER, key, ca, keyFile]);
  const url = `https://127.0.0.1:${(await provider.announcement<{ port: number }>()).port}/v1`;
  const prices = { small: { input: 1, output: 4 } };
  const keys = { url, auth: { type: "bearer", token: key }, private: ["127.0.0.1/32"], tls: { ca }, prices };
  const rights = { connections: ["ai", "claude"], models: ["ai/*", "claude/*"], budget: { usd: 1e9, per: "day" } };
  const config = {
    connections: { ai: { provider: "openai", ...keys }, claude: { provider: "anthropic", ...keys } },
    aliases: { smart: ["claude/small", "ai/small"] },
    callers: { bench: { token: TOKEN, ...rights } },
  };
  return { pid: provider.pid, url, key, ca, config };
}

const messages = [{ role: "user", content: "What is the weather in Oslo? ".repeat(35) }];

const PROMPTS = {
  "/chat/completions": { messages },
  "/messages": { messages, max_tokens: 1024 },
  "/messages/count_tokens": { messages },
  "/responses": { input: messages },
};

export function chat(
  name: string,
  pid: number,
  url: string,
  headers: object,
  fields: object,
  path: keyof typeof PROMPTS = "/chat/completions",
): Contender {
  const body = JSON.stringify({ ...PROMPTS[path], ...fields });
  return {
    name,
    pid,
    url: url + path,
    method: "POST",
    headers: { ...headers, "content-type": "application/json" },
    body,
  };
}
