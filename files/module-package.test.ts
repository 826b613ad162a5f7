import { randomBytes } from "node:crypto";
import { chmodSync, symlinkSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { Header } from "tar";
import { expect, test } from "vitest";
import { MiB } from "../proto/units.ts";
import { folderWith } from "../testkit/module-calls.ts";
import { packFolder, readPackage } from "./module-package.ts";

const ENTRY = { "module.ts": "export {}" };

function tarOf(...entries) {
  const blocks = [{ path: "module.js" }, ...entries].map((entry) => {
    const block = Buffer.alloc(512);
    new Header({ type: "File", size: 0, mode: 0o644, ...entry }).encode(block);
    return block;
  });
  return gzipSync(Buffer.concat([...blocks, Buffer.alloc(1024)]));
}

test("the same names and contents pack to the same bytes, and read back whole", async () => {
  const files = { ...ENTRY, "proto/a.proto": "x".repeat(512), [`${"é".repeat(90)}/empty`]: "" };
  const other = folderWith({ "node_modules/x/index.js": "", ".git/HEAD": "", ...files });
  chmodSync(join(other, "module.ts"), 0o700);
  utimesSync(join(other, "module.ts"), 1, 1);
  const packed = await packFolder(folderWith(files));

  expect(await packFolder(other)).toEqual(packed);
  expect(Object.fromEntries([...(await readPackage(packed))].map(([path, bytes]) => [path, `${bytes}`]))).toEqual(
    files,
  );
});

test("a folder is refused for a link, a missing entry, and each limit", async () => {
  const linked = folderWith(ENTRY);
  symlinkSync("module.ts", join(linked, "alias.ts"));
  const many = (count) =>
    folderWith({ ...ENTRY, ...Object.fromEntries(Array.from({ length: count }, (_, n) => [n, ""])) });

  await expect(packFolder(linked)).rejects.toThrow("alias.ts, which is a link");
  await expect(packFolder(folderWith({ "main.ts": "" }))).rejects.toThrow("has no module.ts or module.js");
  await expect(packFolder(join(linked, "absent"))).rejects.toMatchObject({ code: "invalid" });
  await expect(packFolder(many(1000))).rejects.toThrow("1000 files");
  expect((await readPackage(await packFolder(many(999)))).size).toBe(1000);
  await expect(packFolder(folderWith({ ...ENTRY, big: Buffer.alloc(64 * MiB) }))).rejects.toThrow("64 MB unpacked");
  await expect(packFolder(folderWith({ ...ENTRY, big: randomBytes(16 * MiB) }))).rejects.toThrow("16 MB packed");
});

test("a package made elsewhere is held to the same rules", async () => {
  expect([...(await readPackage(tarOf({ path: "a/b" }))).keys()]).toEqual(["module.js", "a/b"]);
  for (const path of ["../x", "a/../../x", "/x"])
    await expect(readPackage(tarOf({ path }))).rejects.toThrow("relative");
  for (const type of ["SymbolicLink", "Link"]) {
    await expect(readPackage(tarOf({ path: "x", type, linkpath: "module.js" }))).rejects.toThrow("a link");
  }
  await expect(readPackage(gzipSync(Buffer.alloc(80 * MiB)))).rejects.toThrow("64 MB unpacked");
  for (const bytes of [Buffer.from("junk"), gzipSync(tarOf())]) {
    await expect(readPackage(bytes)).rejects.toThrow("not a gzipped tar");
  }
});
