import fc from "fast-check";
import { expect, test } from "vitest";
import { startEmbeddedMesh } from "../../testkit/mesh.ts";
import { callTool } from "../../testkit/module-calls.ts";
import { createMemoryModule } from "./index.ts";

async function startMemory() {
  const memory = createMemoryModule((await startEmbeddedMesh()).state).inProcess();
  return (tool, input, context) => callTool(memory, tool, input, context);
}

test("a value reads back whole, and compare-and-set lets one writer through", async () => {
  const call = await startMemory();
  const value = { list: [1, null, "é"], nested: { yes: true } };
  expect(await call("get", { key: "k" })).toEqual({ found: false, revision: 0 });
  const { revision } = await call("put", { key: "k", value, ifRevision: 0 });
  expect(await call("get", { key: "k" })).toEqual({ found: true, value, revision });

  await expect(call("put", { key: "k", value: 1, ifRevision: 0 })).rejects.toMatchObject({ code: "conflict" });
  await expect(call("delete", { key: "k", ifRevision: revision + 1 })).rejects.toMatchObject({ code: "conflict" });
  await call("put", { key: "k", value: null, ifRevision: revision });
  expect(await call("get", { key: "k" })).toMatchObject({ found: true, value: null });
  await call("delete", { key: "k" });
  expect((await call("get", { key: "k" })).found).toBe(false);

  await expect(call("put", { key: "", value: 1 })).rejects.toThrow('"key"');
  await expect(call("put", { key: "k", value: "x".repeat(512 * 1024) })).rejects.toMatchObject({ code: "too_large" });
});

test("documents belong to one sender in one workspace", async () => {
  const call = await startMemory();
  const ada = { sender: { kind: "caller", name: "a" } };
  await call("put", { key: "b/secret", value: "mine" }, ada);
  expect((await call("search", { query: "MINE" }, ada)).documents).toMatchObject([{ key: "b/secret" }]);
  expect((await call("search", { query: "mine yours" }, ada)).documents).toEqual([]);

  for (const other of [
    { ...ada, workspace: "other" },
    { sender: { kind: "module", name: "a" } },
    { sender: { kind: "caller", name: "b" } },
  ]) {
    for (const key of ["b/secret", "../a/b/secret"]) expect((await call("get", { key }, other)).found).toBe(false);
    expect((await call("list", {}, other)).documents).toEqual([]);
    expect((await call("search", { query: "mine" }, other)).documents).toEqual([]);
  }
});

test("paging by any prefix gives each matching key once, in order", async () => {
  const call = await startMemory();
  const text = (minLength) => fc.string({ unit: fc.constantFrom("a", "b", "/", "é"), minLength, maxLength: 4 });
  const keys = [...new Set(fc.sample(text(1), 80))].sort();
  await Promise.all(keys.map((key) => call("put", { key, value: 1 })));

  await fc.assert(
    fc.asyncProperty(text(0), fc.integer({ min: 1, max: 9 }), async (prefix, limit) => {
      const listed = [];
      for (let after = ""; after !== undefined; ) {
        const { documents, next } = await call("list", { prefix, after, limit });
        listed.push(...documents.map(({ key }) => key));
        after = next;
      }
      expect(listed).toEqual(keys.filter((key) => key.startsWith(prefix)));
    }),
  );
});
