import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import { expect, test } from "vitest";
import { until } from "../../../testkit/gateway.ts";
import { forThisFile } from "../../../testkit/lifetime.ts";
import { connectMcp, testServer, textOf } from "../../../testkit/mcp.ts";
import { startPcx, TOKEN } from "../../../testkit/pcx.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { startUpstream } from "../../../testkit/upstream.ts";

const TREE = {
  type: "object",
  properties: { default: { $ref: "#/$defs/Size" }, below: { type: "array", items: { $ref: "#" } } },
  $defs: { Size: { type: "integer", examples: [{ $ref: "#/data" }] } },
};
const TOOLS = {
  tree: { inputSchema: TREE, outputSchema: TREE },
  list: { outputSchema: { type: "array" } },
  empty: { inputSchema: {} },
  nulls: { description: null, inputSchema: { type: "object", properties: null, required: null }, outputSchema: null },
  broken: { inputSchema: { type: "string" } },
};
const WAYS = ["current", "older"].flatMap((sdk) => ["http", "stdio"].map((transport) => ({ sdk, transport })));

const pcx = forThisFile(() => {
  const path = scratchFolder();
  writeFileSync(join(path, "tools"), JSON.stringify(TOOLS));
  const server = { ...testServer, env: { TOOLS: join(path, "tools") }, grants: { files: [{ name: "s", path }] } };
  const modules = { server, family: { ...testServer, grants: { processes: ["true"] } } };
  return startPcx({ modules, callers: { ci: { token: TOKEN, tools: ["server.*"] } } });
});

const RESULT = {
  content: [{ type: "text", text: "No stock" }],
  structuredContent: { left: 0 },
  _meta: { "shop/id": 7 },
};
const FAILED = { ...RESULT, isError: true };

test.for(WAYS)("the $sdk client on $transport gets results, errors, schemas and progress as they came", async (way) => {
  const client = await connectMcp(pcx.admin, TOKEN, way);
  const tools = Object.fromEntries((await client.list()).map((tool) => [tool.name, tool]));
  expect([tools.server_tree.inputSchema, tools.server_tree.outputSchema]).toEqual([TREE, TREE]);
  expect(tools.server_empty.inputSchema).toEqual({ type: "object" });
  expect(tools.server_list.outputSchema.type).toBe(way.sdk === "older" ? "object" : "array");

  for (const result of [RESULT, FAILED]) expect(await client.call("server_echo", { result })).toMatchObject(result);
  const { structuredContent } = await client.call("server_echo", { result: { ...RESULT, structuredContent: [1] } });
  expect(structuredContent).toEqual(way.sdk === "older" ? { result: [1] } : [1]);

  const heard = [];
  client.follow("server_begin", {}, (progress) => heard.push(progress)).catch(() => {});
  await until(() => heard.length > 0);
  expect(heard).toEqual([{ progress: 0 }]);
  expect(await client.follow("server_echo", { result: FAILED }, () => {})).toMatchObject(FAILED);
});

test("the API gives a failed tool's result, and every report in order before the reply", async () => {
  const { tools } = pcx.owner;
  expect(await tools.call("server.echo", { result: RESULT })).toEqual(RESULT);
  const failure = { code: "upstream_failed", message: "server.echo failed: No stock", result: FAILED };
  await expect(tools.call("server.echo", { result: FAILED })).rejects.toMatchObject(failure);

  const reports = Array.from({ length: 10_001 }, (_, progress) => ({ progress, total: 10_001, message: "étape" }));
  const heard = [];
  await expect(
    tools.follow("server.echo", { result: FAILED, reports }, (progress) => heard.push(progress)),
  ).rejects.toMatchObject(failure);
  expect(heard).toEqual(reports.slice(0, 10_000));
  await until(async () => (await pcx.records({ calls: true })).some(({ code }) => code === "upstream_failed"));
  expect(JSON.stringify(await pcx.records({ calls: true }))).not.toContain("shop/id");
});

test("the catalog has every usable tool, with schemas whose references resolve", async () => {
  const tools = Object.fromEntries((await pcx.owner.modules.get("server")).tools.map((tool) => [tool.name, tool]));
  const { output, mcpOutputSchema } = tools["server.tree"];
  const fits = (size) =>
    new AjvJsonSchemaValidator().getValidator(output)({
      content: [],
      structuredContent: { below: [{ default: size }] },
    }).valid;
  expect([fits(1), fits("one"), mcpOutputSchema]).toEqual([true, false, TREE]);
  expect(output.properties.structuredContent.$defs).toEqual(TREE.$defs);

  for (const name of ["empty", "nulls"]) expect(await textOf(pcx.owner, `server.${name}`)).toBe(`ran ${name}`);
  expect(tools).not.toHaveProperty(["server.broken"]);
  await expect
    .poll(async () => JSON.stringify(await pcx.records({ module: "server" })))
    .toMatch(/broken.{2} is left out: inputSchema.type/);
});

test("a probe finds no program, and an error that the sandbox caused names the grant", async () => {
  const { owner } = pcx;
  const { port } = await startUpstream();
  const messageOf = (tool, input) => owner.tools.call(tool, input).catch(({ message }) => message);
  expect(await textOf(owner, "server.probe", { program: "node" })).toBe("absent");
  expect(await textOf(owner, "family.probe", { program: "true" })).toBe("present");

  for (const module of ["server", "family"])
    expect(await messageOf(`${module}.probe`, { program: "/bin/false", needed: true })).toMatch(
      /sandbox.*grants\.processes/,
    );
  expect(await messageOf("server.read", { path: join(pcx.folder, "pcx.yaml") })).toMatch(/sandbox.*grants\.files/);
  for (const tool of ["server.fetch", "server.get"])
    expect(await messageOf(tool, { url: `http://127.0.0.1:${port}/` })).toMatch(/sandbox.*grants\.network/);
  expect(await messageOf("server.read", { path: "/no/such/file" })).toMatch(/^(?!.*sandbox).*ENOENT/);

  const client = await connectMcp(pcx.admin, TOKEN, WAYS[0]);
  expect((await client.call("server_probe", { program: "node", needed: true })).content).toMatchObject([
    { text: "the tool failed" },
    { text: expect.stringContaining("grants.processes") },
  ]);
});
