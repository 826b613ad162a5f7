/** A pcx as a small company would have it. Every name resolves to a server on loopback that is started here. */
import { setTimeout as sleep } from "node:timers/promises";
import { SECOND } from "../../proto/units.ts";
import { startScripted } from "../agents.ts";
import { startDns } from "../dns.ts";
import { moduleWith } from "../modules.ts";
import { type Pcx, startPcx } from "../pcx.ts";
import { startProvider } from "../providers.ts";
import { type SessionServer, startSessionServer } from "../remote-mcp.ts";
import { LOOPBACK, startUpstream } from "../upstream.ts";
import { SUPPORT_AGENT, support } from "./office.ts";

export const tokenOf = (caller: string): string => `${caller}-token-0123456789abcdefghij`;

/** Who sends what, and in one of how many turns. */
const HABITS = [
  ["checkout", "POST", "/c/payments/v1/payment_intents", 1],
  ["checkout", "GET", "/c/payments/v1/customers/cus_Q4f81kd?expand=subscriptions", 2],
  ["ci", "GET", "/c/code/repos/acme/storefront/pulls?state=open", 2],
  ["ci", "GET", "/c/code/repos/acme/storefront/missing", 17],
  ["ci", "DELETE", "/c/code/repos/acme/storefront", 41],
  ["checkout", "GET", "/c/inventory/stock/flaky", 29],
  ["support-agent", "POST", "/c/claude/v1/messages", 7],
  ["support-agent", "GET", "/c/partner/orders", 23],
  ["checkout", "POST", "/c/claude/v1/messages", 19],
  ["checkout", "GET", "/c/ledger/entries", 13],
] as const;

const VAULT_REPLY = JSON.stringify({ data: { data: { key: "ledger-key-0123456789" }, metadata: { version: 3 } } });
const STOCK_API = {
  openapi: "3.1.0",
  info: { title: "Stock", version: "1.0" },
  paths: {
    "/stock": {
      get: { operationId: "listStock", summary: "Lists what is in stock." },
      post: { operationId: "addStock", summary: "Books a delivery in." },
    },
  },
};

const LABEL_SETTINGS =
  'settings: { zone: { type: "string" }, key: { type: "string", secret: true }, copies: { type: "number", default: 1 } }';

export interface Company extends Pcx {
  readonly tracker: SessionServer;
}

export async function startCompany(): Promise<Company> {
  const { port } = await startUpstream(async ({ url = "" }, response) => {
    if (url.startsWith("/v1/secret/")) return response.end(VAULT_REPLY);
    await sleep(15 + Math.random() ** 3 * 180);
    const status = url.endsWith("flaky") ? 503 : url.endsWith("missing") ? 404 : 200;
    return response
      .writeHead(status, { "content-type": "application/json" })
      .end('{"id":"pi_3Pq","status":"succeeded"}');
  });
  const names = ["payments", "code", "inventory", "partner", "ledger", "vault", "siem", "crm"];
  const dns = await startDns(Object.fromEntries(names.map((name) => [`api.${name}.test`, ["127.0.0.1"]])));
  const at = (name: string): { url: string } => ({ url: `http://api.${name}.test:${port}` });
  const auth = { type: "bearer", token: "sk-live-0123456789abcdef" } as const;
  const provider = await startProvider("anthropic");
  const tracker = await startSessionServer();

  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    templates: { "customer-shop": { auth, allow: ["GET /**"] } },
    connections: {
      script: (await startScripted({ support })).connection,
      payments: {
        ...at("payments"),
        auth,
        private: LOOPBACK,
        limits: { rate: "100/s" },
        confirm: ["POST /v1/payouts"],
      },
      code: { ...at("code"), auth, private: LOOPBACK, allow: ["GET /**", "POST /repos/*/*/issues"] },
      partner: { ...at("partner"), auth: { type: "header", name: "X-Key", token: auth.token } },
      claude: { ...provider.connection, prices: { "*": { input: 3, output: 15 } }, budget: { usd: 500, per: "month" } },
      tracker: tracker.connection,
      siem: { ...at("siem"), private: LOOPBACK },
      crm: { ...at("crm"), auth: { type: "oauth2" } },
      vault: { ...at("vault"), private: LOOPBACK, auth: { type: "header", name: "X-Vault-Token", token: auth.token } },
      ledger: {
        ...at("ledger"),
        private: LOOPBACK,
        auth: { type: "bearer", token: { vault: "vault", path: "secret/data/ledger", field: "key" } },
      },
      mail: {
        url: "smtp://mail.acme.test:587",
        from: "Acme <ops@acme.test>",
        mail: { recipientDomains: ["acme.test"] },
      },
    },
    callers: {
      checkout: {
        token: tokenOf("checkout"),
        connections: ["payments", "inventory", "ledger", "claude"],
        limits: { rate: "200/s" },
        budget: { tokens: 5000, per: "day" },
      },
      ci: { token: tokenOf("ci"), connections: ["code"], hosts: ["*.packages.test"] },
      "support-agent": {
        kind: "agent",
        token: tokenOf("support-agent"),
        connections: ["claude", "partner"],
        tools: ["memory.*"],
      },
      grace: { kind: "person", role: "approver" },
    },
    modules: {
      stock: { openapi: { connection: "ledger", document: STOCK_API, operations: ["*"] } },
      labels: { path: moduleWith(LABEL_SETTINGS, { Print: ["read", "async () => ({})"] }), settings: { zone: "eu" } },
      tracker: { mcp: { connection: "tracker" } },
    },
    exports: { siem: { connection: "siem", logs: ["audit", "traffic"] } },
    approvals: { hold: "0s" },
    agents: { support: SUPPORT_AGENT },
    workspaces: { research: {} },
  });
  const { owner } = pcx;
  await owner.callers.create({
    name: "reporting",
    connections: [{ name: "payments", allow: ["GET /v1/balance"] }],
    identities: [{ certificate: "spiffe://acme.test/reporting" }],
  });
  await owner.tokens.revoke((await owner.tokens.create({ caller: "reporting" })).id);
  await owner.tokens.create({ caller: "reporting", label: "Finance dashboard", expiresIn: "90d" });
  await owner.connections.create({
    name: "inventory",
    ...at("inventory"),
    auth,
    private: LOOPBACK,
    limits: { rate: "20/s" },
  });
  await owner.connections.update("inventory", { limits: { rate: "50/s", timeout: "5s" }, allow: ["GET /stock/**"] });
  return { ...pcx, tracker };
}

/** Sends a slowly swelling load until it is told to stop. */
export async function work(pcx: Pcx, stop: AbortSignal): Promise<void> {
  const body = JSON.stringify({ model: "claude-sonnet", max_tokens: 500, messages: [{ role: "user", content: "Hi" }] });
  while (!stop.aborted) {
    const due = HABITS.filter(([, , , every]) => Math.random() * every < 1);
    await Promise.all(
      due.map(([caller, method, path]) => {
        const headers = { authorization: `Bearer ${tokenOf(caller)}`, "anthropic-version": "2023-06-01" };
        return fetch(pcx.gateway + path, { method, headers, body: method === "POST" ? body : undefined }).then(
          (reply) => reply.text(),
        );
      }),
    );
    await sleep(120 + 100 * Math.sin(Date.now() / (40 * SECOND)));
  }
}
