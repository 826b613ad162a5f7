import { execFileSync } from "node:child_process";
import { existsSync, promises, readFileSync, realpathSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { MiB } from "../../proto/units.ts";
import { callTool, folderWith } from "../../testkit/module-calls.ts";
import { startTestNode } from "../../testkit/node-agent.ts";

async function start(contents = {}) {
  const root = realpathSync(
    folderWith({ "work/a.txt": "one\n", "docs/page": "page", "hr/pay": "secret", ...contents }),
  );
  const at = (path) => join(root, path);
  const files = ["work", "docs", "hr"].map((name) => ({ name, path: at(name), write: name !== "docs" }));
  const module = (await startTestNode()).module({ name: "files", grants: { files } });
  return {
    at,
    call: (tool, input, dirs = ["w*", "docs"]) => callTool(module, tool, { dir: "work", ...input }, { dirs }),
  };
}

test("files are written, listed, read, edited and searched", async () => {
  const { at, call } = await start({
    "work/dos.txt": "\uFEFFOne\r\ntwo\r\n",
    "work/.git/x": "one",
    "work/bin": "one\0",
  });
  expect(await call("write", { path: "new/deep/é.txt", content: "one $& one" })).toEqual({ size: 10 });
  expect(await call("list", { path: "new/deep" })).toEqual({
    entries: [{ name: "é.txt", type: "file", size: 10 }],
    truncated: false,
  });
  expect((await call("list", { after: "bin" })).entries.map(({ name }) => name)).toEqual(["dos.txt", "new"]);
  expect(await call("read", { path: "a.txt", offset: 1, length: 2 })).toEqual({ content: "ne", size: 4 });
  expect(await call("read", { path: "bin" })).toEqual({ data: btoa("one\0"), size: 4 });
  expect((await call("search", { query: "ONE", ignoreCase: true })).matches).toEqual([
    { path: "a.txt", line: 1, text: "one" },
    { path: "dos.txt", line: 1, text: "One" },
    { path: "new/deep/é.txt", line: 1, text: "one $& one" },
  ]);

  const edit = { path: "new/deep/é.txt", oldText: "one", newText: "$&" };
  await expect(call("edit", edit)).rejects.toThrow("is in it 2 times");
  expect(await call("edit", { ...edit, all: true })).toEqual({ replaced: 2 });
  await expect(call("edit", edit)).rejects.toMatchObject({ code: "conflict" });
  await call("edit", { path: "dos.txt", oldText: "One\ntwo", newText: "1\n2" });
  expect([edit.path, "dos.txt"].map((path) => readFileSync(at(`work/${path}`), "utf8"))).toEqual([
    "$& $& $&",
    "\uFEFF1\r\n2\r\n",
  ]);

  execFileSync("mkfifo", [at("work/pipe")]);
  await expect(call("read", { path: "pipe" })).rejects.toThrow("not a plain file");
  await expect(call("read", { path: "new" })).rejects.toThrow("it is a folder");
  await expect(call("read", { path: "none" })).rejects.toMatchObject({ code: "not_found" });
  await expect(call("write", { path: "a.txt" })).rejects.toThrow('"content" or "data" is required');
});

test("16 MB is written and read whole, by many at once, and more is read in parts", async () => {
  const { call } = await start({ "work/big": Buffer.alloc(16 * MiB + 1, "x"), "work/many": "hit\n".repeat(1001) });
  const data = Buffer.alloc(16 * MiB, 0xfe).toString("base64");
  await call("write", { path: "copy", data });
  const reads = await Promise.all(Array.from({ length: 6 }, () => call("read", { path: "copy" })));
  expect(reads.every((read) => read.data === data)).toBe(true);
  await expect(call("read", { path: "big" })).rejects.toMatchObject({ code: "too_large" });
  expect(await call("read", { path: "big", offset: 16 * MiB })).toMatchObject({ content: "x" });
  expect(await call("search", { query: "hit" })).toMatchObject({ truncated: true, matches: { length: 1000 } });
});

test("a call sees only its dirs, though the module holds more", async () => {
  const { at, call } = await start();
  for (const [link, target] of Object.entries({
    out: "../hr",
    absolute: at("hr/pay"),
    fresh: "../hr/new",
    near: "a.txt",
    loop: "loop",
  })) {
    symlinkSync(target, at(`work/${link}`));
  }
  expect((await call("list", { dir: "" })).entries).toMatchObject([
    { name: "work", writable: true },
    { name: "docs", writable: false },
  ]);
  expect(await call("read", { dir: "hr", path: "pay" }, ["hr"])).toMatchObject({ content: "secret" });
  await expect(call("read", { dir: "hr", path: "pay" })).rejects.toThrow(
    'you have no directory "hr"; yours are: work, docs',
  );
  await expect(call("list", {}, [])).rejects.toThrow("yours are: none");
  await expect(call("write", { dir: "docs", path: "page", content: "" })).rejects.toThrow("for reading only");
  for (const path of ["../hr/pay", at("hr/pay"), "out/pay", "absolute", "fresh"]) {
    await expect(call("read", { path }), path).rejects.toMatchObject({ code: "denied" });
    await expect(call("write", { path, content: "" }), path).rejects.toMatchObject({ code: "denied" });
  }
  expect([readFileSync(at("hr/pay"), "utf8"), existsSync(at("hr/new"))]).toEqual(["secret", false]);
  expect(await call("search", { query: "secret" })).toMatchObject({ matches: [] });
  expect(await call("read", { path: "near" })).toMatchObject({ content: "one\n" });
  await expect(call("read", { path: "loop" })).rejects.toThrow("more than 40 links");
});

test("a link swapped in a race never shows another directory", async () => {
  const { at, call } = await start({ "work/own/pay": "mine" });
  const seen = [];
  const swapping = (async () => {
    for (let turn = 0; seen.length < 1000; turn++) {
      await promises.symlink(turn % 2 ? "../hr" : "own", at("work/next"));
      await promises.rename(at("work/next"), at("work/door"));
    }
  })();
  while (seen.length < 1000)
    seen.push(
      await call("read", { path: "door/pay" }).then(
        ({ content }) => content,
        ({ code }) => code,
      ),
    );
  await swapping;
  expect(seen).toEqual(expect.arrayContaining(["mine", "denied"]));
  expect(seen).not.toContain("secret");
});
