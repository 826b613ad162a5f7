import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { dump, load } from "js-yaml";
import { expect, test } from "vitest";
import { startFleet } from "../../../testkit/fleet.ts";
import { tokenOf } from "../../../testkit/gateway.ts";
import { blockIn, commandsIn, follow } from "../../../testkit/manual.ts";
import { connectMcp } from "../../../testkit/mcp.ts";
import { clientOf, runPcx, startPcx, TOKEN, writeConfig } from "../../../testkit/pcx.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { startUpstream } from "../../../testkit/upstream.ts";
import { add, refusal, runToEnd } from "../../../testkit/workflows.ts";

const GUIDE = "docs/guides/openapi.md";
const KEY = "the-key-of-the-shop";
const OPEN_QUERY = { name: "where", in: "query", schema: { type: "object" } };

/** The guide's description and configuration, with a shop on loopback that echoes its key. */
async function setUp() {
  const arrived = [];
  const shop = await startUpstream(async (request, response) => {
    arrived.push([request.method, request.url, await text(request)]);
    response.statusCode = request.url.includes("/404/") ? 404 : 200;
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify({ count: "many", key: request.headers.authorization }));
  });
  const config = load(blockIn(GUIDE, "Choose the operations", "yaml"));
  config.connections.shop = { ...shop.connection, url: `${shop.url}/v1`, auth: { type: "bearer", token: KEY } };
  config.callers.support.token = TOKEN;
  const connections = [{ name: "shop", allow: ["GET /orders"], confirm: ["POST /orders/*/refunds"] }];
  config.callers.intern = { tools: ["shop.*"], connections, token: tokenOf("intern") };
  const folder = scratchFolder();
  writeFileSync(join(folder, "shop.yaml"), blockIn(GUIDE, "Describe the API", "yaml"));
  return { shop, config, folder, description: load(blockIn(GUIDE, "Describe the API", "yaml")), arrived };
}

test("the guide's tools send their requests, for callers, MCP clients and workflows, and follow the file", async () => {
  const { shop, config, folder, description, arrived } = await setUp();
  const pcx = await startPcx(config, { folder });
  const outcomes = await follow(commandsIn(GUIDE, "Call them"), { cwd: folder });
  expect(outcomes.slice(1)).toMatchObject([
    { stdout: expect.stringMatching(/shop\.listOrders +read.*shop\.refundOrder +external/s) },
    { stdout: expect.stringContaining('"count": "many"') },
    { code: 0 },
    { code: 1, stderr: expect.stringContaining("body.cents: must be a number") },
  ]);
  expect(arrived.splice(0)).toEqual([
    ["GET", "/v1/orders?status=open", ""],
    ["POST", "/v1/orders/7/refunds", '{"cents":500}'],
  ]);
  expect([shop.seen[0].headers.authorization, outcomes[2].stdout.includes(KEY)]).toEqual([`Bearer ${KEY}`, false]);
  expect((await pcx.ask("/c/shop/orders")).status).toBe(403);
  await expect
    .poll(() => pcx.records({ connection: "shop", status: "200" }))
    .toMatchObject([{ caller: "support" }, { caller: "support" }]);

  const refundAsIntern = () =>
    clientOf(pcx, tokenOf("intern")).tools.call("shop.refundOrder", { id: 8, body: { cents: 1 } }, { timeout: "2s" });
  await expect(refundAsIntern()).rejects.toMatchObject({ code: "approval_required" });
  expect(arrived).toEqual([]);
  await pcx.owner.approvals.approve((await pcx.owner.approvals.list())[0].id);
  await refundAsIntern();
  expect(arrived.splice(0)).toEqual([["POST", "/v1/orders/8/refunds", '{"cents":1}']]);

  // As Windows saves it, with a reply that the shop does not keep to, and an operation that cannot be a tool.
  const count = { type: "integer", nullable: true };
  const { get } = description.paths["/orders"];
  get.responses = { 200: { content: { "application/json": { schema: { properties: { count } } } } } };
  get.parameters.push(OPEN_QUERY);
  description.paths["/scans"] = {
    post: { operationId: "refundByScan", requestBody: { content: { "multipart/form-data": {} } } },
  };
  writeFileSync(join(folder, "shop.yaml"), `\uFEFF${dump(description).replaceAll("\n", "\r\n")}`);
  const leftOut = "refundByScan is left out, because its body is multipart/form-data";
  await expect.poll(async () => (await pcx.owner.modules.get("shop")).problem).toBe(leftOut);
  expect((await pcx.cli(["check"])).stderr).toContain(leftOut);

  const { tools } = clientOf(pcx, TOKEN);
  await expect(tools.call("shop.refundByScan", {})).rejects.toMatchObject(refusal("denied", leftOut));
  await expect(tools.call("shop.listOrders", { where: { _method: "DELETE" } })).rejects.toMatchObject(
    refusal("denied", "is a GET, and its arguments ask for DELETE"),
  );
  await expect(tools.call("shop.refundOrder", { id: 404, body: { cents: 1 } })).rejects.toMatchObject(
    refusal("upstream_failed", "answered 404"),
  );
  const mcp = await connectMcp(pcx.admin, TOKEN, { sdk: "older", transport: "http" });
  await mcp.list();
  const listed = await mcp.call("shop_listOrders", { where: { method: "card" } });
  expect(listed.structuredContent).toMatchObject({ status: 200, body: { count: "many" } });
  expect(arrived.splice(0).map(([, url]) => url)).toEqual(["/v1/orders/404/refunds", "/v1/orders?method=card"]);

  const refund = (cents) => ({
    name: "refund",
    steps: {
      list: { tool: "shop.listOrders" },
      pay: { tool: "shop.refundOrder", with: { id: "${{ steps.list.output.status }}", body: { cents } } },
    },
  });
  await expect(add(pcx.owner, refund("all"))).rejects.toMatchObject(refusal("invalid", "must be a whole number"));
  await add(pcx.owner, refund("${{ steps.list.output.body.count }}"));
  const { approval } = await add(pcx.owner, refund(5));
  expect((await pcx.owner.approvals.get(approval)).asks).toEqual([
    { text: "shop.listOrders", effect: "read" },
    { text: "shop.refundOrder", effect: "external" },
  ]);
  expect((await runToEnd(pcx.owner, "refund", {}, { dry: true })).status).toBe("succeeded");
  expect(arrived.splice(0)).toEqual([["GET", "/v1/orders", ""]]);
  await pcx.owner.approvals.approve(approval);
  expect((await runToEnd(pcx.owner, "refund")).status).toBe("succeeded");
  expect(arrived.at(-1)).toEqual(["POST", "/v1/orders/200/refunds", '{"cents":5}']);
});

test("on a mesh with no node, any host serves the tools, and a second apply changes nothing", async () => {
  const { config, folder, description, arrived } = await setUp();
  const fleet = await startFleet();
  const [first, second] = await Promise.all([fleet.host(), fleet.host(), fleet.gateway()]);
  writeConfig(folder, config);
  const applied = await runPcx(["apply", "-c", join(folder, "pcx.yaml")], { cwd: first.folder });
  expect(applied).toMatchObject({ code: 0 });
  await expect.poll(() => clientOf(second, TOKEN).tools.call("shop.listOrders", {})).toMatchObject({ status: 200 });
  expect(arrived).toEqual([["GET", "/v1/orders", ""]]);

  await expect(first.owner.apply(config)).rejects.toMatchObject(refusal("invalid", "a host reads no file"));
  config.modules.shop.openapi = { ...config.modules.shop.openapi, file: undefined, document: description };
  expect((await first.owner.apply(config)).changes).toEqual([]);
});

test("pcx check passes over a module whose variables are not set, and checks the others", async () => {
  const { config, folder } = await setUp();
  const check = (openapi) => {
    writeConfig(folder, { ...config, modules: { shop: { openapi: { ...config.modules.shop.openapi, ...openapi } } } });
    return runPcx(["check"], { cwd: folder });
  };
  expect(await check({ file: "${UNSET_FOLDER}/shop.yaml", operations: ["${UNSET_OPERATION}"] })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("not checked: modules.shop.openapi.file"),
  });
  expect((await check({ operations: ["listOrder"] })).stderr).toContain("did you mean listOrders?");
});
