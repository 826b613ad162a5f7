import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { readTextFile } from "../../files/text-file.ts";
import { keyed, many, testLimits, text } from "../../testkit/limits.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { LogQuery, NewToken } from "../api/admin.ts";
import { Decision } from "../api/approvals.ts";
import { PageQuery } from "../api/paging.ts";
import { CallQuery } from "../api/tools.ts";
import { toJsonText } from "../module/json.ts";
import { parseDeclaration } from "../module/parse-declaration.ts";
import { KiB, MiB } from "../units.ts";
import { WorkflowFile, WorkflowSource } from "../workflow/format.ts";
import { Manifest } from "./manifest.ts";
import { Settings } from "./settings.ts";

const connection = (keys) => Manifest.parse({ connections: { a: { url: "https://a.test", ...keys } } });
const provider = (keys) => connection({ provider: "openai", ...keys });
const caller = (keys) => Manifest.parse({ callers: { a: keys } });
const agent = (keys) => Manifest.parse({ agents: { a: { model: "ai/small", ...keys } } });
const workflow = (keys) => WorkflowFile.parse({ name: "w", steps: { a: { value: 1 } }, ...keys });
const step = (keys) => workflow({ steps: { a: keys } });
const settings = { type: "object", properties: {}, required: [], additionalProperties: false };
const bare = { id: "m", version: "1", description: "", concurrency: 1, tools: [], events: [], grants: {}, uses: [] };
const declare = (keys) => parseDeclaration({ ...bare, settings, ...keys });
const tool = { description: "", effect: "read", idempotent: true, reach: [], input: {}, output: {} };

function readFileOf(bytes: number): void {
  const path = join(scratchFolder(), "pcx.yaml");
  writeFileSync(path, Buffer.alloc(bytes, " "));
  readTextFile(path);
}

testLimits([
  ["a file's bytes", 64 * MiB, readFileOf, "over 64 MB"],
  ["a name's characters", 100, (n) => Manifest.parse({ callers: { [text(n)]: {} } }), "up to 100 letters"],
  ["a list's items", 10_000, (n) => connection({ allow: many(n, () => "GET /") }), "too_big"],
  ["a URL's characters", 2000, (n) => connection({ url: "https://a.test/".padEnd(n, "x") }), "at most 2000"],
  ["a secret's characters", 16 * KiB, (n) => connection({ auth: { type: "bearer", token: text(n) } }), "too_big"],
  ["fixed headers", 20, (n) => connection({ headers: keyed(n, "1") }), "more than 20 headers"],
  ["the days of a timeout", 24, (n) => connection({ limits: { timeout: `${n}d` } }), "24 days"],
  ["the days of a retention", 36_500, (n) => Settings.parse({ runs: { retention: `${n}d` } }), "36500 days"],
  ["name servers", 16, (n) => Settings.parse({ dns: { servers: many(n, () => "127.0.0.1") } }), "too_big"],
  ["NATS servers", 100, (n) => Settings.parse({ nats: { servers: many(n, () => "a.test") } }), "too_big"],
  ["a token's characters", 512, (n) => caller({ token: text(n) }), "too_big"],
  ["a caller's tokens in the file", 20, (n) => caller({ token: many(n, (at) => text(20 + at)) }), "too_big"],
  ["budgets", 10, (n) => caller({ budget: many(n, () => ({ usd: 1, per: "day" })) }), "too_big"],
  ["prices", 1000, (n) => provider({ prices: keyed(n, { input: 1, output: 1 }) }), "more than 1000 prices"],
  ["the characters of a model's name", 200, (n) => provider({ models: [text(n)] }), "too_big"],
  ["an alias's models", 10, (n) => Manifest.parse({ aliases: { a: many(n, (at) => `ai/${at}`) } }), "more than 10"],
  [
    "a mail's attempts",
    10,
    (attempts) => connection({ url: "smtp://a.test", from: "a@a.test", mail: { attempts } }),
    "too_big",
  ],

  ["the characters of an agent's instructions", 64_000, (n) => agent({ instructions: text(n) }), "too_big"],
  ["an agent's skills", 20, (n) => agent({ skills: many(n, (at) => `s${at}`) }), "too_big"],
  ["a turn's steps", 500, (steps) => agent({ limits: { steps } }), "too_big"],

  ["a workflow's characters", 2 * MiB, (n) => WorkflowSource.parse({ source: text(n) }), "at most 2 MB"],
  ["a workflow's steps", 5000, (n) => workflow({ steps: keyed(n, { value: 1 }) }), "1 to 5000"],
  ["triggers", 20, (n) => workflow({ on: many(n, () => ({ event: "a.b" })) }), "too_big"],
  ["listed items", 100_000, (n) => step({ forEach: Array(n).fill(1) }), "too_big"],
  ["items at once", 1000, (concurrency) => step({ concurrency }), "too_big"],
  ["a step's attempts", 100, (attempts) => step({ retry: { attempts } }), "too_big"],
  ["choices within", 100, (n) => step({ within: { tool: many(n, String) } }), "too_big"],

  ["the bytes of a tool's JSON", 24 * MiB, (n) => toJsonText(text(n - 2), "it"), "limit of 24 MB"],
  [
    "a module's tools",
    1000,
    (n) => declare({ tools: many(n, (at) => ({ ...tool, name: `t${at}`, rpc: `/S/T${at}` })) }),
    "tools: must have at most",
  ],
  [
    "the characters of a description",
    16 * KiB,
    (n) => declare({ description: text(n) }),
    "description: must have at most",
  ],
  ["a module's concurrency", 100_000, (concurrency) => declare({ concurrency }), "concurrency: must be at most"],

  ["a page's items", 1000, (limit) => PageQuery.parse({ limit }), "too_big"],
  ["a page's log records", 10_000, (limit) => LogQuery.parse({ limit }), "too_big"],
  ["the characters of a token's label", 100, (n) => NewToken.parse({ caller: "a", label: text(n) }), "too_big"],
  ["an idempotency key's characters", 200, (n) => CallQuery.parse({ idempotencyKey: text(n) }), "too_big"],
  ["the characters of a decision's comment", 2000, (n) => Decision.parse({ comment: text(n) }), "too_big"],
]);

const notifying = (count, keys = {}) =>
  Manifest.parse({
    connections: { a: { url: "https://a.test" } },
    notify: many(count, () => ({ on: "run.failed", connection: "a", ...keys })),
  });
const confirming = (approvers) => connection({ confirm: [{ rule: "POST /", approvers }] });

testLimits([
  ["notify rules", 50, notifying, "50"],
  ["a notice's recipients", 20, (n) => notifying(1, { to: many(n, (at) => `u${at}@example.com`) }), "20"],
  ["the characters of a notice's path", 2000, (n) => notifying(1, { path: `/${text(n - 1)}` }), "2000"],
  ["approvers", 100, (n) => confirming(many(n, (at) => `u${at}`)), "100"],
  ["a model's weight", 1_000_000, (n) => Manifest.parse({ aliases: { a: [{ "ai/a": n, "ai/b": 1 }] } }), "1000000"],
]);
