import { existsSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ConfigFile } from "../config-file/config-file.ts";
import { blocksIn, PAGES, ROOT, readPage } from "../testkit/manual.ts";
import { scratchFolder } from "../testkit/scratch.ts";

const proseOf = (page) => readPage(page).replace(/^```.*?^```/gms, "");
/** As GitHub makes them. */
const anchorsOf = (page) =>
  Array.from(proseOf(page).matchAll(/^#+ (.*)/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
const linksOf = (page) =>
  Array.from(proseOf(page).matchAll(/\]\((?!\w+:)([^)#]*)#?([^)]*)\)/g), ([, path, anchor]) => ({
    page,
    target: path ? join(dirname(page), path) : page,
    anchor,
  }));

test("every relative link leads to a file, and to a heading in it", () => {
  const links = PAGES.flatMap(linksOf);
  const leads = ({ target, anchor }) =>
    existsSync(join(ROOT, target)) && (!anchor || anchorsOf(target).includes(anchor));
  expect(links.length).toBeGreaterThan(200);
  expect(links.filter((link) => !leads(link))).toEqual([]);
});

test("the README lists every page of the manual", () => {
  const listed = linksOf("README.md").map(({ target }) => target);
  expect(PAGES.filter((page) => page.startsWith("docs/") && !listed.includes(page))).toEqual([]);
});

test("every sample of pcx.yaml is valid", () => {
  const file = join(scratchFolder(), "pcx.yaml");
  // A single line is a part of something else, steps belong to a workflow, and paths to an API.
  const isConfiguration = (block) => block.trim().includes("\n") && !/^( +tool: |paths:$)/m.test(block);
  const samples = PAGES.flatMap((page) => blocksIn(readPage(page), "yaml")).filter(isConfiguration);
  expect(samples.length).toBeGreaterThan(20);
  for (const sample of samples) {
    writeFileSync(file, sample);
    expect.soft(() => new ConfigFile(file).check(), sample).not.toThrow();
  }
});
