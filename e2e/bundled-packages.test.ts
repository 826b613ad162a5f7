import { readFileSync } from "node:fs";
import { expect, test } from "vitest";

const read = (path) => readFileSync(new URL(`../${path}`, import.meta.url), "utf8");

/** What `npm audit --omit=dev` and `npm sbom --omit=dev` see, each as `name@version`. */
const production = Object.entries(JSON.parse(read("package-lock.json")).packages)
  .filter(([, { dev }]) => !dev)
  .map(([path, { name = path.split("node_modules/").at(-1), version }]) => `${name}@${version}`);

// Each bundler writes its list from the modules that it took in.
test.for([
  ["the server", "dist/bundle/LICENCES.md", /^# (\S+) (\d+\.\d+\.\S+) \(/gm, "fastify"],
  ["the console", "dist/console/licenses.txt", /^## (\S+) - (\d+\.\d+\.\S+)/gm, "react"],
])("every package in the bundle of %s is a production dependency", ([, list, heading, known]) => {
  const bundled = [...read(list).matchAll(heading)].map(([, name, version]) => `${name}@${version}`);

  expect(bundled).toContainEqual(expect.stringMatching(`^${known}@`));
  const hidden = bundled.filter((each) => !production.includes(each));
  expect(hidden, "move these, or what imports them, to `dependencies` in package.json").toEqual([]);
});
