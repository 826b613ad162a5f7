import { expect, test } from "vitest";
import { readPage } from "../testkit/manual.ts";

const versionsIn = (text: string, pattern: RegExp): Record<string, string> =>
  Object.fromEntries(Array.from(text.matchAll(pattern), ([, name, version]) => [name, version]));

test("the page of clients names every program that is fetched, and each package at its pinned version", () => {
  const onPage = versionsIn(readPage("docs/clients.md"), /^\|[^|]+\| `([^`]+)` \| ([^|]+) \|/gm);
  const pins = readPage("testkit/get-clients.sh")
    .match(/\{ pinned .*/g)
    .join("\n");
  const fetched = {
    ...versionsIn(pins, /[ '](@?[\w./-]+)(?:==?|@)(\d[\d.]*)/g),
    ...versionsIn(readPage("testkit/otelcol/go.mod"), /(\S+\/otelcol) v(\S+)/g),
  };
  const { packages } = JSON.parse(readPage("package-lock.json"));
  const locked = Object.keys(onPage).map((name) => [name, packages[`node_modules/${name}`]?.version]);
  expect(onPage).toEqual({ ...Object.fromEntries(locked), ...fetched });
});
