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
  /** For a pcx that has it as the connection `ai`, with a list of models, prices and a budget in force. */
  readonly config: object;
}

export async function startProvider(stage: Stage): Promise<Provider> {
  const key = `sk-bench-${randomBytes(16).toString("hex")}`;
  const [ca = "", keyFile = ""] = makeIdentity(stage);
  const provider = stage.start([process.execPath, SERVER, key, ca, keyFile]);
  const url = `https://127.0.0.1:${(await provider.announcement<{ port: number }>()).port}/v1`;
  const prices = { small: { input: 1, output: 4 } };
  const config = {
    connections: {
      ai: { provider: "openai", url, auth: { token: key }, private: ["127.0.0.1/32"], tls: { ca }, prices },
    },
    callers: { bench: { token: TOKEN, connections: ["ai"], models: ["ai/*"], budget: { usd: 1e9, per: "day" } } },
  };
  return { pid: provider.pid, url, key, ca, config };
}

const messages = [{ role: "user", content: "What is the weather in Oslo? ".repeat(35) }];

export function chat(name: string, pid: number, url: string, headers: object, fields: object): Contender {
  const body = JSON.stringify({ messages, ...fields });
  return {
    name,
    pid,
    url: `${url}/chat/completions`,
    method: "POST",
    headers: { ...headers, "content-type": "application/json" },
    body,
  };
}
