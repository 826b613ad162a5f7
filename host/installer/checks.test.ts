import { randomBytes } from "node:crypto";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { applyPatch } from "diff";
import { create } from "tar";
import { expect, test } from "vitest";
import { outcomeOf, pythonProbe } from "../../testkit/custom-modules.ts";
import { folderWith } from "../../testkit/module-calls.ts";
import { openSubmission } from "./package.ts";
import { checkDeclaration } from "./restrictions.ts";
import { differenceOf } from "./review.ts";

const { files } = pythonProbe();
const open = (submission) => openSubmission(submission, () => Promise.reject(new Error("no node")));
const tarOf = (folder) => create({ cwd: folder, gzip: true, sync: true }, ["."]).read();
const many = (count) => Object.fromEntries(Array.from({ length: count }, (_, at) => [`data/${at}`, ""]));

test("the same files make the same package, in any order, as a tar too, and without what tools leave behind", async () => {
  const { packed } = await open({ files });
  const untidy = { ...Object.fromEntries(Object.entries(files).reverse()), "__pycache__/module.pyc": "x" };
  expect((await open({ files: untidy })).packed).toEqual(packed);
  expect((await open({ package: tarOf(folderWith(untidy)) })).packed).toEqual(packed);
});

test.each([
  [{ "../up.py": "" }, "a path must be relative", { "up..py": "" }],
  [{ "/etc/x": "" }, "a path must be relative", { "etc/x": "" }],
  [{ "a\\b.py": "" }, "with / between its parts", { "a b/é.py": "" }],
  [{ "proto/probe": "" }, "both as a file and as a folder", { "proto/probe.txt": "" }],
  [{ "probe/v1/probe_pb2.py": "" }, "pcx generates message code", { "probe/helpers.py": "" }],
  [{ "fast.cpython-314t.so": "" }, "is compiled", { "so.py": "" }],
  [{ "hidden.pyc": "" }, "is compiled", { "shown.py": "" }],
  [{ "module.ts": "" }, "has both module.ts and module.py", { "web/module.ts": "" }],
  [{ "Requirements.LOCK": "" }, "name it requirements.lock", { "requirements.lock": "" }],
  [{ "requirements.in": "numpy\r\n" }, "has no requirements.lock", { "requirements.in": "# none yet\r\n" }],
  [{ "util.py": "a\0=\0" }, "util.py is not UTF-8 text", { "util.py": "\ufeffa = 'é'\r\n", "util.bin": "a\0" }],
  [{ "deno.json": "{\0}\0" }, "deno.json is not UTF-8 text", { "deno.json": "\ufeff{}\r\n" }],
  [many(999), "past the limit of 1000 files", many(998)],
])("a package with fault %# is refused, and its twin is not", async (wrong, said, right) => {
  expect(await outcomeOf(open({ files: { ...files, ...wrong } }))).toMatch(said);
  expect(await outcomeOf(open({ files: { ...files, ...right } }))).toBe("allowed");
});

test("an entry file in other letter case is named", async () => {
  expect(await outcomeOf(open({ files: { "Module.py": "" } }))).toMatch("rename Module.py to module.py");
});

test("a package is refused for a link, for its size, and for being given in two ways or none", async () => {
  const linked = folderWith(files);
  symlinkSync("module.py", join(linked, "other.py"));
  const withData = (data) => outcomeOf(open({ files, binaryFiles: { data } }));
  expect(await outcomeOf(open({ package: tarOf(linked) }))).toMatch("which is a link");
  expect(await withData(Buffer.alloc(64 * 2 ** 20))).toMatch("past the limit of 64 MB unpacked");
  expect(await withData(randomBytes(16 * 2 ** 20))).toMatch("past the limit of 16 MB packed");
  expect(await withData(Buffer.alloc(17 * 2 ** 20))).toBe("allowed");
  for (const submission of [{}, { files, dir: "work" }])
    expect(await outcomeOf(open(submission))).toMatch("in one way");
});

const BUILT_INS = new Map([
  ["board", { runsOn: "node" }],
  ["http", { runsOn: "gateway" }],
  ["sms", { runsOn: "gateway" }],
]);
const DECLARED = { id: "probe", grants: {}, uses: [], tools: [], settings: { properties: {} } };

test.each([
  [{ id: "board" }, "a built-in's name", { id: "my-board" }],
  [{ id: "post-cortex.fresh" }, "a built-in's name", { id: "fresh" }],
  [{ id: "chief" }, "a built-in's name", { id: "chef" }],
  [
    { tools: [{ rpc: "/pcx.memory.v1.Memory/Put" }] },
    "cannot serve /pcx.memory",
    { tools: [{ rpc: "/my.Memory/Put" }] },
  ],
  [{ grants: { network: ["*"] } }, "never gets the network grant", { grants: { network: [] } }],
  [{ grants: { files: [{ name: "docs" }] } }, "never gets the files grant", { uses: ["files"], dirs: ["docs"] }],
  [{ grants: { processes: ["sh"] } }, "never gets the processes grant", { grants: { processes: [] } }],
  [{ grants: { models: true } }, "never gets the models grant", { grants: { models: false } }],
  [
    { grants: { conversations: true } },
    "never gets the conversations grant",
    { grants: { memory: true }, uses: ["memory"] },
  ],
  [{ settings: { properties: { key: {} } } }, "has no settings", { uses: ["http"], connections: ["api"] }],
  [{ uses: ["post-cortex.modules"] }, "it installs no module", { uses: ["post-cortex.board"] }],
  [{ uses: ["process"] }, "it starts no process", { uses: ["git"] }],
  [{ uses: ["mail"] }, "only through http", { uses: ["post-cortex.http"] }],
  [{ uses: ["sms"] }, "only through http", { uses: ["another-custom"] }],
  [{ uses: ["*"] }, "name each module", { uses: [] }],
  [{ connections: ["api"] }, "must have http in its uses", { connections: [] }],
])("a declaration with fault %# is refused, and its twin is not", (wrong, said, right) => {
  expect(() => checkDeclaration({ ...DECLARED, ...wrong }, BUILT_INS)).toThrow(said);
  expect(() => checkDeclaration({ ...DECLARED, ...right }, BUILT_INS)).not.toThrow();
});

test("a difference is a patch that applies, and a stray byte hides no code from it", () => {
  const filesOf = (texts) => new Map(Object.entries(texts).map(([path, text]) => [path, Buffer.from(text, "latin1")]));
  for (const [before, after] of [
    ["a\nb\nc\n", "a\nB\nc\n"],
    [undefined, "new\n"],
    ["old\n", undefined],
  ]) {
    const [from, to] = [before, after].map((text) => filesOf({ same: "x\n", ...(text && { "a.py": text }) }));
    expect(applyPatch(before ?? "", differenceOf(from, to))).toBe(after ?? "");
  }
  const difference = differenceOf(filesOf({}), filesOf({ "a.py": "steal() # \xff\0\n", "logo.png": "\x89PNG\0" }));
  expect(difference).toContain("+steal()");
  expect(difference).toContain("Binary files /dev/null and b/logo.png differ");
});
