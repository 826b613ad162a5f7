import { expect, test } from "vitest";
import { startPcx } from "../../testkit/pcx.ts";
import { readFolder } from "./folder.ts";

const SKILL = "---\nname: release-notes\ndescription: Writes release notes.\n---\nGroup changes by Überschrift.\n";

test("a skill's folder is added, found, read, replaced and removed", async () => {
  const { call } = (await startPcx({})).owner.tools;
  const name = "release-notes";
  const main = { path: "SKILL.md", content: SKILL };
  const logo = { path: "assets/logo.png", data: Buffer.from([0, 255, 1]).toString("base64") };
  await call("skills.add", { files: [main, logo] });
  await call("skills.add", { files: [{ path: "SKILL.md", content: "---\nname: other\ndescription: Else.\n---" }] });

  expect((await call("skills.list")).skills.map((skill) => skill.name)).toEqual(["other", name]);
  expect((await call("skills.search", { query: "überschrift GROUP" })).skills).toEqual([
    { name, description: "Writes release notes.", files: ["SKILL.md", logo.path] },
  ]);
  expect(await call("skills.read", { name })).toEqual(main);
  expect(await call("skills.read", { name, path: logo.path })).toEqual(logo);

  await call("skills.add", { files: [main] });
  await expect(call("skills.read", { name, path: logo.path })).rejects.toMatchObject({ code: "not_found" });
  await call("skills.delete", { name });
  await expect(call("skills.read", { name })).rejects.toMatchObject({ code: "not_found" });
});

test("SKILL.md reads the same as Windows saves it, and a wrong folder says why", () => {
  const folderOf = (content, path = "SKILL.md", ...others) => readFolder([{ path, content }, ...others]);
  expect(folderOf(`\uFEFF${SKILL.replaceAll("\n", "\r\n")}`, "skill.md")).toEqual(folderOf(SKILL));
  expect(() => folderOf(SKILL, "README.md")).toThrow("must hold SKILL.md");
  expect(() => folderOf("# No front matter")).toThrow("must start with name and description");
  expect(() => folderOf(SKILL.replace("release-notes", "Release Notes"))).toThrow("name is up to 64");
  expect(() => folderOf(SKILL.replace("Writes", "Use when: writing"))).toThrow("quote a value");
  expect(() => folderOf(SKILL, "SKILL.md", { path: "../x", content: "" })).toThrow("must be relative");
  expect(() => folderOf(SKILL, "SKILL.md", { path: "big", content: "x".repeat(256 * 1024 + 1) })).toThrow(
    "over 256 KB",
  );
});
