/** Requests that are held open until a person answers. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import Stripe from "stripe";
import { expect, test } from "vitest";
import { addKey } from "../access/keyring.ts";
import { approvalOf, questionAbout, startBank } from "../testkit/confirm.ts";
import { metricAt, startFleet } from "../testkit/fleet.ts";
import { as, BEARER, until, withTokens } from "../testkit/gateway.ts";
import { connectMcp } from "../testkit/mcp.ts";
import { needs } from "../testkit/needs.ts";
import { askAsCi, startPcx, TOKEN } from "../testkit/pcx.ts";
import { failure, install, request, whenRunIs } from "../testkit/workflows.ts";

const HELD = "pcx_gateway_held_requests";
const refundAt = ({ gateway }, body: string, more = {}) =>
  askAsCi(gateway, "/c/api/v1/refunds", { method: "POST", body, ...more });
const PAY = { name: "pay", steps: { refund: request("POST", "/v1/refunds") } };

test("the stock Stripe client and an MCP client wait, a person is told and approves, and each call goes through", async () => {
  const [bank, chat] = await Promise.all([startBank(), startBank()]);
  const config = {
    connections: {
      api: { ...bank.connection, auth: BEARER, confirm: ["POST /v1/refunds"] },
      chat: { ...chat.connection, confirm: ["POST /**"] },
    },
    callers: withTokens({ ci: { connections: ["api"], tools: ["http.request"] }, leaver: { connections: ["api"] } }),
    notify: [{ on: ["approval.requested", "approval.decided"], connection: "chat", path: "/hook" }],
  };
  const pcx = await startPcx(config);
  const { owner } = pcx;
  const notices: string[] = [];
  const noticeOf = (event: string, id: string) =>
    until(() => {
      notices.push(...chat.arrived());
      return notices.some((notice) => notice.includes(event) && notice.includes(id));
    });
  async function approveWhenTold(words: string): Promise<void> {
    const { id } = await questionAbout(owner, words);
    await noticeOf("approval.requested", id);
    expect(bank.arrived()).toEqual([]);
    await owner.approvals.approve(id);
    await noticeOf("approval.decided", id);
  }

  const { hostname: host, port } = new URL(pcx.gateway);
  const stripe = new Stripe(`${TOKEN}@api`, { host, port, protocol: "http", maxNetworkRetries: 2 });
  const refunding = stripe.refunds.create({ charge: "ch_held" });
  await approveWhenTold("ch_held");
  expect([await refunding, bank.arrived()]).toMatchObject([{ id: "re_1" }, ["POST /v1/refunds charge=ch_held"]]);

  const mcp = await connectMcp(pcx.admin, TOKEN, { sdk: "current", transport: "http" });
  const input = { connection: "api", method: "POST", path: "/v1/refunds", body: "by-mcp" };
  const calling = mcp.call("http_request", input);
  await approveWhenTold("by-mcp");
  expect(await calling).toMatchObject({ structuredContent: { status: 200 } });
  expect(bank.arrived()).toEqual(["POST /v1/refunds by-mcp"]);
  expect(notices.join()).not.toMatch(/ch_held|by-mcp/);

  // A caller that is cut off does not wait out its hold.
  const leaving = refundAt(pcx, "cut-off", as("leaver"));
  await questionAbout(owner, "cut-off");
  await owner.callers.disable("leaver");
  expect((await leaving).body).toMatchObject(failure("denied", "disabled"));
  await expect.poll(() => metricAt(pcx.metrics, HELD)).toBe(0);

  // Past the hold, each client gets an error that says what to do, and its repeat has new headers.
  pcx.edit({ ...config, approvals: { hold: "50ms" }, callers: { ...config.callers, marker: {} } });
  await until(async () => await owner.explain({ url: "/c/api/", caller: "marker" }).catch(() => undefined));
  const late = () => stripe.refunds.create({ charge: "ch_late" });
  await expect(late()).rejects.toMatchObject({ type: "StripePermissionError", code: "approval_required" });
  await approveWhenTold("ch_late");
  await late();
  expect(bank.arrived()).toEqual(["POST /v1/refunds charge=ch_late"]);
  const text = expect.stringMatching(/^approval_required: .*req_\w+.*the same request again/);
  expect(await mcp.call("http_request", input)).toMatchObject({ isError: true, content: [{ text }] });

  const stored = readdirSync(join(pcx.folder, ".pcx"), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => readFileSync(join(parentPath, name), "latin1"));
  const holds = (words: string): boolean => stored.some((file) => file.includes(words));
  expect([holds("POST /v1/refunds on the"), holds("ch_late"), holds(btoa("charge=ch_late"))]).toEqual([
    true,
    false,
    false,
  ]);
});

test("questions and unspent yeses expire, a step's too, and a new key ends them", async () => {
  const bank = await startBank();
  const connections = { api: { ...bank.connection, auth: BEARER, confirm: ["POST /**"] } };
  const pcx = await startPcx({ connections, approvals: { hold: "0s", expires: "2s" } });
  const { approvals, runs } = pcx.owner;
  await install(pcx.owner, PAY);
  const run = await runs.start("pay");
  const ids = [approvalOf(await refundAt(pcx, "unanswered")), approvalOf(await refundAt(pcx, "unspent"))];
  await approvals.approve(ids[1]);
  for (const id of ids) await until(async () => (await approvals.get(id)).status === "expired");
  await expect(approvals.approve(ids[0])).rejects.toMatchObject({ code: "conflict" });
  expect(await runs.wait(run.id)).toMatchObject({ status: "failed", error: failure("denied", "expired") });
  expect(await refundAt(pcx, "unspent")).toMatchObject({ status: 403, body: { code: "approval_required" } });
  expect((await approvals.get(ids[1])).status).toBe("expired");

  pcx.edit({
    connections: { ...connections, marker: bank.connection },
    callers: withTokens({
      ci: { connections: ["*", { name: "api", confirm: [{ rule: "* /**", approvers: ["friend"] }] }] },
    }),
    approvals: { hold: "0s", approvers: { request: ["owner"] } },
  });
  await until(async () => (await pcx.ask("/c/marker/")).status === 200);
  // A sender's approvers replace those of the kind only where the connection has no rule.
  const own = await approvals.get(approvalOf(await refundAt(pcx, "own", { method: "PUT" })));
  const ofKind = await approvals.get(approvalOf(await refundAt(pcx, "of the kind")));
  expect([own.approvers, ofKind.approvers]).toEqual([["friend"], ["owner"]]);
  const before = approvalOf(await refundAt(pcx, "rotated"));
  addKey(join(pcx.folder, ".pcx/key"));
  expect(await pcx.cli(["key", "rotate"])).toMatchObject({ code: 0 });
  expect(await approvals.get(before)).toMatchObject({ status: "superseded", detail: { body: "rotated" } });
  await approvals.approve(approvalOf(await refundAt(pcx, "rotated")));
  expect((await refundAt(pcx, "rotated")).status).toBe(200);
  expect(bank.arrived()).toEqual(["GET /", "POST /v1/refunds rotated"]);
});

test("on a mesh, one of 50 copies is sent, a step outlives its host, and nothing passes without NATS", async () => {
  needs("nats-server", "openssl");
  const [bank, fleet] = await Promise.all([startBank(), startFleet({ kind: "secured" })]);
  const config = {
    connections: { api: { ...bank.connection, auth: BEARER, confirm: ["POST /**"] } },
    callers: withTokens({ ci: { connections: ["api"] } }),
    approvals: { hold: "5min" },
  };
  const host = await fleet.host({ config });
  const gateways = await Promise.all([fleet.gateway(), fleet.gateway()]);
  const sumOf = async (name: string): Promise<number> =>
    (await Promise.all(gateways.map(({ metrics }) => metricAt(metrics, name)))).reduce((one, other) => one + other);
  const copies = (body: string) => Array.from({ length: 50 }, (_, at) => refundAt(gateways[at % 2], body));
  const pending = () => host.owner.approvals.list({});

  const held = copies("amount=5");
  const changed = refundAt(gateways[0], "amount=500");
  await expect.poll(() => sumOf(HELD)).toBe(51);
  const [other, own] = [await questionAbout(host.owner, 'amount=500"'), await questionAbout(host.owner, 'amount=5"')];
  expect(await pending()).toHaveLength(2);
  await host.owner.approvals.approve(own.id);
  const refused = (await Promise.all(held)).filter(({ status }) => status !== 200);
  expect(refused).toMatchObject(
    Array(49).fill({ status: 403, body: failure("denied", "an identical one has used it") }),
  );
  expect(bank.arrived()).toEqual(["POST /v1/refunds amount=5"]);
  expect([await sumOf("pcx_gateway_confirmed_requests_total"), await pending()]).toMatchObject([1, [{ id: other.id }]]);

  // The question outlives a gateway that stops, and its yes is then raced for by copies that come after it.
  const stopping = gateways[0].stop();
  expect(await changed).toMatchObject({ status: 503, body: { approval: other.id } });
  await stopping;
  gateways[0] = await fleet.gateway({ folder: gateways[0].folder });
  await host.owner.apply({ ...config, approvals: { hold: "1s" } });
  await host.owner.approvals.approve(other.id);
  await until(async () => (await host.owner.status()).processes.every(({ lag, ready }) => !lag || !ready));
  const statuses = (await Promise.all(copies("amount=500"))).map(({ status }) => status);
  expect(statuses.sort()).toEqual([200, ...Array(49).fill(403)]);
  expect(bank.arrived()).toEqual(["POST /v1/refunds amount=500"]);

  await install(host.owner, PAY);
  const { id: run } = await host.owner.runs.start("pay");
  const { approval } = (await whenRunIs(host.owner, run, "waiting")).steps.refund;
  await host.stop("SIGKILL");
  const { owner } = await fleet.host({ folder: host.folder });
  await owner.approvals.approve(approval);
  expect(await owner.runs.wait(run)).toMatchObject({ status: "succeeded" });
  expect(bank.arrived()).toEqual(["POST /v1/refunds"]);

  await owner.approvals.approve(approvalOf(await refundAt(gateways[1], "amount=7")));
  await fleet.nats.stop("SIGKILL");
  expect(await refundAt(gateways[1], "amount=7")).toMatchObject({ status: 503, body: { code: "unavailable" } });
  expect((await askAsCi(gateways[1].gateway, "/c/api/v1/refunds")).status).toBe(200);
  expect(bank.arrived()).toEqual(["GET /v1/refunds"]);
});
