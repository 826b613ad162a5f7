import { readFileSync } from "node:fs";
import { expect, test } from "vitest";

const read = (path) => readFileSync(new URL(`../${path}`, import.meta.url), "utf8");

/** What `npm audit --omit=dev` and `npm sbom --omit=dev` see, each as `name@version`. */
const production = Object.entries(JSON.parse(read("package-lock.json")).packages)
  .filter(([, { dev }]) => !dev)
  .map(([path, { name = path.split("node_modules/").at(-1), version }]) => `${name}@${version}`);

const packagesIn = (list) =>
  Array.from(read(list).matchAll(/^# (\S+) (\d+\.\d+\.\S+) \(/gm), ([, name, version]) => `${name}@${version}`);

// Each list is written from the modules that the bundler took in.
test.for([
  ["the server", "dist/bundle/LICENCES.md", "fastify"],
  ["the console", "dist/console/licenses.txt", "react"],
])("every package in the bundle of %s is a production dependency", ([, list, known]) => {
  const bundled = packagesIn(list);

  expect(bundled).toContainEqual(expect.stringMatching(`^${known}@`));
  const hidden = bundled.filter((each) => !production.includes(each));
  expect(hidden, "move these, or what imports them, to `dependencies` in package.json").toEqual([]);
});

test("the console's list has the packages that are inside d3-dag, and theirs", () => {
  const names = packagesIn("dist/console/licenses.txt").map((each) => each.slice(0, each.lastIndexOf("@")));
  const { dependencies } = JSON.parse(read("node_modules/d3-dag/package.json"));

  expect(names).toEqual(expect.arrayContaining([...Object.keys(dependencies), "internmap"]));
});
