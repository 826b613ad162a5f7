import { expect, test } from "vitest";
import { startDns } from "../../testkit/dns.ts";
import { as, withTokens } from "../../testkit/gateway.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startProvider } from "../../testkit/providers.ts";
import { startUpstream } from "../../testkit/upstream.ts";

test("explain gives the verdict of the real call, however the URL is written, and sends, spends and logs nothing", async () => {
  const [upstream, provider] = [await startUpstream(), await startProvider("openai")];
  const dns = await startDns({ "gateway.test": ["127.0.0.1"] });
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    publicUrl: "https://pcx.corp.test/egress",
    connections: {
      api: { ...upstream.connection, allow: ["GET /open"] },
      once: { ...upstream.connection, url: `${upstream.url}/once`, limits: { rate: "1/h" } },
      inside: { url: `${upstream.url}/inside` },
      ai: provider.connection,
    },
    aliases: { smart: ["ai/large", "ai/small"] },
    callers: withTokens({
      ci: { connections: ["*"], models: ["ai/small"] },
      spent: { connections: ["ai"], budget: { tokens: 1, per: "month" } },
      plain: { connections: ["api"] },
    }),
  });
  const call = (caller, method, path, model = "small") =>
    pcx.ask(path, {
      ...as(caller),
      method,
      body: method === "POST" ? JSON.stringify({ model, messages: [] }) : undefined,
    });
  expect((await call("spent", "POST", "/c/ai/chat/completions")).status).toBe(200);

  const cases = [
    ["ci", "GET", "/c/api/open", undefined, "allowed"],
    ["ci", "GET", "/c/api/shut", undefined, "denied"],
    ["ci", "GET", "/c/inside/", undefined, "denied"],
    ["ci", "GET", "/c/once/", undefined, "allowed"],
    ["ci", "GET", "/c/ai/files", undefined, "denied"],
    ["ci", "POST", "/c/ai/chat/completions", "small", "allowed"],
    ["ci", "POST", "/c/ai/chat/completions", "large", "denied"],
    ["ci", "POST", "/v1/chat/completions", "smart", "allowed"],
    ["ci", "POST", "/v1/chat/completions", "ai/large", "denied"],
    ["ci", "POST", "/v1/chat/completions", "none", "failed"],
    ["ci", "GET", "/v1/models", undefined, "allowed"],
    ["plain", "GET", "/v1/models", undefined, "allowed"],
    ["spent", "POST", "/c/ai/chat/completions", undefined, "denied"],
    ["spent", "POST", "/v1/chat/completions", "ai/small", "denied"],
  ];
  const origins = ["", pcx.gateway, pcx.gateway.replace("127.0.0.1", "gateway.test"), "https://pcx.corp.test/egress"];
  const explained = [];
  for (const [caller, method, path, model, verdict] of cases) {
    const answers = await Promise.all(
      origins.map((origin) => pcx.owner.explain({ caller, method, url: origin + path, model })),
    );
    expect(answers, `${caller} ${path} ${model}`).toEqual(origins.map(() => ({ ...answers[0], verdict })));
    explained.push(answers[0]);
  }
  const anyModel = async (caller) =>
    (await pcx.owner.explain({ caller, method: "POST", url: "/v1/chat/completions" })).verdict;
  expect([await anyModel("ci"), await anyModel("spent"), await anyModel("plain")]).toEqual([
    "allowed",
    "denied",
    "denied",
  ]);
  expect([upstream.sockets.length, provider.requests.length]).toEqual([0, 1]);

  for (const [at, [caller, method, path, model]] of cases.entries()) {
    const { status, body } = await call(caller, method, path, model);
    const { verdict, code, detail } = explained[at];
    expect(status === 200 ? "allowed" : [body.code, body.detail]).toEqual(code ? [code, detail] : verdict);
  }
  await expect.poll(async () => (await pcx.records()).length).toBe(cases.length + 1);
});
