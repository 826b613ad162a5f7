import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { expect, test } from "vitest";
import { moduleWith, openFolder } from "../../../testkit/modules.ts";
import { HOSTILE_FOLDER } from "../../../testkit/node-agent.ts";
import { clientOf, jsonLines, ownerOf, startPcx, TOKEN } from "../../../testkit/pcx.ts";
import { startUpstream } from "../../../testkit/upstream.ts";

const failure = (promise) => promise.then(expect.unreachable, ({ code, message }) => ({ code, message }));
const denied = (words) => ({ code: "denied", message: expect.stringContaining(words) });
const RELAY = ["external", "(ctx, { tool, input, timeoutMs }) => ctx.host.call(tool, input, { timeoutMs })"];

test("a tool that a caller was not given is not listed, and looks like one that does not exist", async () => {
  const pcx = await startPcx({ callers: { ci: { token: TOKEN, tools: ["memory.get", "nothing.*"] } } });
  const { list, call } = clientOf(pcx, TOKEN).tools;

  expect(await list()).toMatchObject([{ name: "memory.get", effect: "read", input: { required: ["key"] } }]);
  expect(await call("memory.get", { key: "k" })).toMatchObject({ found: false });
  expect(await call("post-cortex.memory.get", { key: "k" })).toMatchObject({ found: false });
  for (const tool of ["memory.put", "memory.absent", "nothing.here", "/pcx.memory.v1.Memory/Put"]) {
    const message = `there is no tool ${tool}; \`pcx tools\` lists those that you can call`;
    expect(await failure(call(tool, { key: "k", value: 1 }))).toEqual({ code: "not_found", message });
  }
  expect(await failure(call("memory.get", { key: 7 }))).toMatchObject({
    code: "invalid",
    message: expect.stringContaining('"key"'),
  });
  await expect(clientOf(pcx, TOKEN).modules.list()).rejects.toMatchObject({ code: "denied" });

  await expect.poll(() => pcx.records({ calls: true })).toHaveLength(7);
  expect(await pcx.records({ denied: true })).toContainEqual(
    expect.objectContaining({ caller: "ci", tool: "memory.put" }),
  );
  const put = await pcx.cli(["call", "memory.put", "-", "--json"], { input: '{"key":"k","value":1}' });
  expect(jsonLines(put.stdout)).toEqual([{ revision: expect.any(Number) }]);
  expect((await pcx.cli(["call", "memory.put", "{"])).code).toBe(2);
  expect((await pcx.cli(["call", "memory.put", "{}"])).code).toBe(1);
});

test("a module is held to its uses, its grants and its tool's effect, and cannot pass for another", async () => {
  const keeper = moduleWith('uses: ["memory"], grants: { memory: true }', {
    Write: ["write", RELAY[1]],
    Read: ["read", RELAY[1]],
  });
  const pcx = await startPcx({
    modules: { hostile: { path: HOSTILE_FOLDER }, keeper: { path: keeper, grants: { memory: true } } },
  });
  const { call } = pcx.owner.tools;
  const put = { tool: "memory.put", input: { key: "k", value: "kept" } };
  const get = { tool: "memory.get", input: { key: "k" } };
  await call("memory.put", { key: "k", value: "the owner's" });

  expect(await failure(call("hostile.writeVia", { tool: "board.list" }))).toEqual(denied("add it to its uses"));
  expect(await failure(call("hostile.writeVia", { tool: "/pcx.board.v1.Board/List" }))).toEqual(
    denied("add it to its uses"),
  );
  expect(await failure(call("hostile.writeVia", put))).toEqual(denied("needs the memory grant"));
  expect(await failure(call("keeper.read", put))).toEqual(denied("keeper.read is a read tool"));
  await call("keeper.write", put);
  expect(await call("keeper.read", { ...get, tool: "/pcx.memory.v1.Memory/Get" })).toMatchObject({ value: "kept" });

  for (const caller of ["owner", "keeper"])
    expect(await call("hostile.forge", { ...get, caller })).toMatchObject({ found: false });
  expect(await call("memory.get", get.input)).toMatchObject({ value: "the owner's" });

  const refusals = await pcx.records({ denied: true });
  expect(refusals.map(({ caller, sender }) => `${caller} by ${sender}`)).toEqual([
    ...Array(3).fill("owner by module hostile"),
    "owner by module keeper",
  ]);
});

test("each call has its sender's own reach, and a deadline, a depth and events are bounded by the calls above", async () => {
  const upstream = await startUpstream((request, response) => request.url === "/hang" || response.end("ok"));
  const publish = '(ctx) => ctx.publish("seen", {})';
  const path = moduleWith('uses: ["*"], events: { seen: "google.protobuf.Struct" }', {
    Relay: RELAY,
    Write: ["write", RELAY[1]],
    Loop: ["read", '(ctx) => ctx.host.call("relay.loop")'],
    Announce: ["write", publish],
    Whisper: ["read", publish],
  });
  const pcx = await startPcx({
    connections: { mine: upstream.connection, theirs: upstream.connection },
    callers: { ci: { token: TOKEN, tools: ["relay.*"], connections: ["theirs"] } },
    modules: { relay: { path, connections: ["mine"] } },
  });
  const { call } = clientOf(pcx, TOKEN).tools;
  const request = (connection, path) => ({ tool: "http.request", input: { connection, path } });

  expect(await call("relay.relay", request("mine"))).toMatchObject({ body: "ok" });
  expect(await failure(call("relay.relay", request("theirs")))).toEqual(
    denied("module relay has no connection theirs"),
  );
  expect(await failure(call("relay.write", request("mine")))).toEqual(denied("whose effect is external"));
  expect(await failure(call("relay.loop"))).toEqual(denied("depth limit"));
  expect(await failure(call("relay.whisper"))).toEqual(denied("cannot publish"));
  expect(await call("relay.announce")).toEqual({});

  const late = call("relay.relay", { ...request("mine", "/hang"), timeoutMs: 3_600_000 }, { timeout: "1s" });
  expect(await failure(late)).toMatchObject({ code: "timeout" });
  await expect.poll(() => upstream.sockets.every(({ closed }) => closed)).toBe(true);
});

test("the catalog shows what is asked beside what is given, and a module that asks for more is refused", async () => {
  const options = `uses: ["memory"], grants: { memory: true, files: [{ name: "docs", write: true }] },
    settings: { apiKey: { type: "string", secret: true, required: true }, size: { type: "integer" } }`;
  const path = moduleWith(options, {
    Peek: ["read", "({ settings }) => ({ length: settings.apiKey.length, size: settings.size })"],
  });
  const files = [{ name: "docs", path: openFolder() }];
  const settings = { apiKey: "sk-settings-secret", size: "${SIZE}" };
  const enough = { path, settings, grants: { memory: true, files: [{ ...files[0], write: true }] } };
  const modules = {
    greedy: { path, settings, grants: { files } },
    content: enough,
    fenced: { ...enough, uses: [] },
    unset: { ...enough, settings: {} },
    skills: { enabled: false },
    board: { grants: { memory: false } },
  };
  const pcx = await startPcx({ modules }, { env: { SIZE: "3" } });
  const { call, list } = pcx.owner.tools;

  expect(await call("content.peek")).toEqual({ length: 18, size: 3 });
  expect(await failure(call("greedy.peek"))).toEqual(denied("(memory, files: docs (write))"));
  expect(await failure(call("fenced.peek"))).toEqual(denied("uses: memory"));
  expect(await failure(call("board.list"))).toEqual(denied("(memory)"));
  expect(await failure(call("skills.list"))).toEqual(denied("switched off"));
  await expect(call("unset.peek")).rejects.toThrow('"apiKey" is required');
  expect((await list()).map(({ name }) => name).filter((name) => /peek|skills|board/.test(name))).toEqual([
    "content.peek",
  ]);

  expect(await pcx.owner.modules.get("greedy")).toMatchObject({
    status: "refused",
    asked: { memory: true, files: [{ name: "docs", write: true }] },
    given: { files },
    settings: { apiKey: "(set)", size: 3 },
  });
  const shown = JSON.stringify([await pcx.owner.modules.list(), await pcx.owner.audit(), pcx.stderr()]);
  expect(shown + readFileSync(join(pcx.folder, ".pcx/store/data.mdb"), "latin1")).not.toContain(settings.apiKey);
  expect((await pcx.cli(["apply", "--json"], { env: { SIZE: "3" } })).stdout).toContain('"changes":[]');

  const apply = (declared) => pcx.owner.apply({ modules: declared }, { dry: true });
  await expect(apply({ file: {} })).rejects.toThrow("did you mean files?");
  await expect(apply({ memory: { package: "AAAA" } })).rejects.toThrow("a built-in's name");
  await expect(apply({ mine: { path } })).rejects.toThrow("a host reads no folder");
});

test("a caller sees only its dirs, no grant covers pcx's own files, and workspaces share no process", async () => {
  const [docs, secrets] = [openFolder(), openFolder()];
  for (const folder of [docs, secrets]) writeFileSync(join(folder, "a.txt"), "text");
  const files = [
    { name: "docs", path: docs },
    { name: "secrets", path: secrets },
  ];
  const hostile = { path: HOSTILE_FOLDER };
  const pcx = await startPcx({
    callers: { ci: { token: TOKEN, tools: ["files.*"], dirs: ["doc*"] } },
    modules: { files: { grants: { files } }, hostile },
    workspaces: { other: { modules: { hostile, files: { grants: { files: [{ name: "all", path: "." }] } } } } },
  });
  const read = (client, dir, path = "a.txt") => client.tools.call("files.read", { dir, path });
  const other = ownerOf(pcx.folder, "other");

  expect(await read(clientOf(pcx, TOKEN), "docs")).toMatchObject({ content: "text" });
  expect(await failure(read(clientOf(pcx, TOKEN), "secrets"))).toEqual(denied("yours are: docs"));
  expect(await read(pcx.owner, "secrets")).toMatchObject({ content: "text" });
  expect(await failure(read(other, "all", "pcx.yaml"))).toEqual(denied("which is protected"));

  const [here, there] = await Promise.all([pcx.owner, other].map(({ tools }) => tools.call("hostile.echo")));
  expect([here.workspace, there.workspace]).toEqual(["default", "other"]);
  expect(here.pid).not.toBe(there.pid);

  // A module that is taken away stops, with no further call; one that stays keeps its process.
  pcx.edit({ modules: { hostile } });
  await expect.poll(() => existsSync(`/proc/${there.pid}`)).toBe(false);
  expect((await pcx.owner.tools.call("hostile.echo")).pid).toBe(here.pid);
});

test("a module that crashes fails its own call with the cause; 16 MB pass each way; SIGTERM waits for a call, and for no idle socket", async () => {
  const pcx = await startPcx({ drain: "5m", modules: { hostile: { path: HOSTILE_FOLDER } } });
  const { call } = pcx.owner.tools;
  const text = "x".repeat(16 * 1024 * 1024);
  expect((await call("hostile.echo", { text })).text.length).toBe(text.length);
  await expect(call("hostile.echo", { text: text + text })).rejects.toMatchObject({ code: "too_large" });

  expect(await failure(call("hostile.misbehave", { how: "crash" }))).toMatchObject({
    code: "outcome_unknown",
    message: expect.stringContaining("out of luck"),
  });
  expect(await call("memory.get", { key: "k" })).toMatchObject({ found: false });
  await expect.poll(() => call("hostile.echo", { text: "back" }).catch(String)).toMatchObject({ text: "back" });

  const slow = call("hostile.echo", { text: "done", waitMs: 1000, log: "begun" });
  await expect
    .poll(() => pcx.records({ module: "hostile" }))
    .toContainEqual(expect.objectContaining({ message: "begun" }));
  const unused = connect(Number(new URL(pcx.admin).port), "127.0.0.1").on("error", () => {});
  await once(unused, "connect");
  const stopped = pcx.stop();
  const { text: said, pid } = await slow;
  expect([said, (await stopped).code]).toEqual(["done", 0]);
  expect(() => process.kill(pid, 0)).toThrow("ESRCH");
});
