import { readFileSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { open } from "lmdb";
import { expect, test } from "vitest";
import { KiB } from "../proto/units.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { openEnvironment } from "./environment.ts";

async function written(...changes) {
  const folder = scratchFolder();
  const environment = await openEnvironment(folder);
  const values = environment.bytes("values");
  for (const change of changes) await environment.write(() => change(values));
  await environment.close();
  return { folder, file: join(folder, "data.mdb") };
}

test.for([
  ["to nothing", () => 0],
  ["within its header", () => 100],
  ["to its header", () => 8 * KiB],
  ["by a byte", (size) => size - 1],
  ["within a long value", (size) => size - 64 * KiB],
])("a file that was cut %s is refused by name, and left as it is", async ([, kept]) => {
  const { folder, file } = await written((values) => values.putSync("long", Buffer.alloc(256 * KiB)));
  truncateSync(file, kept(statSync(file).size));
  const before = readFileSync(file);

  await expect(openEnvironment(folder)).rejects.toThrow(new RegExp(`${file} is cut short.*pcx restore`));
  expect(before.equals(readFileSync(file))).toBe(true);
});

test("a sound file that ends before its last page opens", async () => {
  const churn = (values, count) => {
    values.putSync(`kept ${count}`, Buffer.from("value"));
    for (let at = 0; at < count; at++) values.putSync(`passing ${at}`, Buffer.alloc(1500));
    for (let at = 0; at < count; at++) values.removeSync(`passing ${at}`);
  };
  const { folder, file } = await written(...[0, 30, 60, 90].map((count) => (values) => churn(values, count)));
  const root = open({ path: folder, overlappingSync: false });
  const { lastPageNumber, pageSize } = root.getStats();
  await root.close();
  expect(statSync(file).size).toBeLessThan((lastPageNumber + 1) * pageSize);

  const environment = await openEnvironment(folder);
  expect(`${environment.bytes("values").get("kept 90")}`).toBe("value");
  await environment.close();
});
