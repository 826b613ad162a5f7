import { Resolver } from "node:dns/promises";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { startDns } from "../testkit/dns.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { createResolver } from "./resolver.ts";

async function setUp(records, { ttl = 60, hosts = "", search = "" } = {}) {
  const dns = await startDns(records, { ttl });
  const folder = scratchFolder();
  const [hostsFile, searchFile] = [join(folder, "hosts"), join(folder, "resolv.conf")];
  writeFileSync(hostsFile, hosts);
  writeFileSync(searchFile, search);
  const resolver = createResolver({ servers: [dns.address], hostsFile, searchFile });
  onTestFinished(() => resolver.close());
  return {
    dns,
    hostsFile,
    resolve: async (host) => (await resolver.resolve(host)).map(({ text }) => text),
    asked: () => dns.queries.filter(({ type }) => type === "A").map(({ name }) => name),
  };
}

test("lookups in flight are shared, and the answer is kept", async () => {
  const { resolve, asked } = await setUp({ "shop.test": ["fd00::1", "10.0.0.1", "10.0.0.2"] });
  const answers = await Promise.all(Array.from({ length: 50 }, () => resolve("shop.test")));
  expect(answers).toEqual(Array(50).fill(["10.0.0.1", "fd00::1", "10.0.0.2"]));
  expect(await resolve("SHOP.test")).toEqual(answers[0]);
  expect(asked()).toEqual(["shop.test"]);
});

test("after the TTL, a failure is neither hidden nor remembered", async () => {
  const { dns, resolve } = await setUp({ "shop.test": ["10.0.0.1"] }, { ttl: 1 });
  expect(await resolve("shop.test")).toEqual(["10.0.0.1"]);
  dns.set("shop.test", "fail");
  await expect.poll(() => resolve("shop.test").catch(({ code }) => code)).toBe("dns_failed");
  dns.set("shop.test", ["10.0.0.2"]);
  expect(await resolve("shop.test")).toEqual(["10.0.0.2"]);
});

test("an answer with a TTL of zero is not kept", async () => {
  const { dns, resolve } = await setUp({ "shop.test": ["10.0.0.1"] }, { ttl: 0 });
  await resolve("shop.test");
  dns.set("shop.test", ["10.0.0.2"]);
  expect(await resolve("shop.test")).toEqual(["10.0.0.2"]);
});

test("that a name does not exist is remembered, briefly", async () => {
  const { dns, resolve, asked } = await setUp({});
  const missing = { code: "dns_failed", host: "new.test", reason: "ENOTFOUND" };
  await expect(resolve("new.test")).rejects.toMatchObject(missing);
  await expect(resolve("new.test")).rejects.toMatchObject(missing);
  expect(asked()).toHaveLength(1);
  dns.set("new.test", ["10.0.0.1"]);
  await expect.poll(() => resolve("new.test")).toEqual(["10.0.0.1"]);
});

test.each([
  [{ A: ["10.0.0.1"], AAAA: "fail" }, "10.0.0.1"],
  [{ A: ["10.0.0.1"], AAAA: "hang" }, "10.0.0.1"],
  [{ A: "fail", AAAA: ["fd00::1"] }, "fd00::1"],
  [{ A: "hang", AAAA: ["fd00::1"] }, "fd00::1"],
])("one family is enough: %j", async (records, address) => {
  const { resolve } = await setUp({ "shop.test": records });
  expect(await resolve("shop.test")).toEqual([address]);
});

test("localhost, literals and malformed names cause no query", async () => {
  const { dns, resolve } = await setUp({}, { hosts: "10.0.0.1 localhost" });
  for (const host of ["localhost", "LOCALHOST.", "app.localhost"]) {
    expect(await resolve(host)).toEqual(["127.0.0.1", "::1"]);
  }
  expect(await resolve("[::FFFF:a00:1]")).toEqual(["10.0.0.1"]);
  for (const host of ["", "a b.test", "a.test/b", "a.test\0.b", "1.2.3.4.5", `${"a.".repeat(130)}test`]) {
    await expect(resolve(host)).rejects.toMatchObject({ code: "dns_failed", reason: "EBADNAME" });
  }
  expect(dns.queries).toEqual([]);
});

test("names are asked in Punycode, and may hold an underscore", async () => {
  const { resolve } = await setUp({ "xn--bcher-kva.test": ["10.0.0.1"], "my_app.test": ["10.0.0.2"] });
  expect([await resolve("Bücher.test"), await resolve("my_app.test")]).toEqual([["10.0.0.1"], ["10.0.0.2"]]);
});

test("the hosts file comes first, however it was saved, and edits to it are noticed", async () => {
  const hosts = "\uFEFF10.0.0.1\tShop.Test shop # till.test\r\n\r\nnonsense shop.test\r\nfd00::1 shop.test\r\n";
  const { resolve, hostsFile, asked } = await setUp(
    { "shop.test": ["10.9.9.9"], "till.test": ["10.8.8.8"] },
    { hosts },
  );
  expect(await resolve("shop.test.")).toEqual(["10.0.0.1", "fd00::1"]);
  expect(await resolve("shop")).toEqual(["10.0.0.1"]);
  expect(await resolve("till.test")).toEqual(["10.8.8.8"]);
  expect(asked()).toEqual(["till.test"]);

  writeFileSync(hostsFile, "10.0.0.2 till.test\n");
  await expect.poll(() => resolve("till.test")).toEqual(["10.0.0.2"]);
  expect(await resolve("shop.test")).toEqual(["10.9.9.9"]);
});

test.each([
  ["billing", ["billing.prod.svc.test"]],
  ["billing.prod", ["billing.prod.prod.svc.test", "billing.prod.svc.test"]],
  ["billing.prod.", ["billing.prod"]],
  ["api.shop.test", ["api.shop.test"]],
])("search domains and ndots decide what is asked for %s", async (host, expected) => {
  const records = {
    "billing.prod.svc.test": ["10.0.0.1"],
    "billing.prod": ["10.0.0.2"],
    "api.shop.test": ["10.0.0.3"],
  };
  const { resolve, asked } = await setUp(records, { search: "search prod.svc.test svc.test\noptions edns0 ndots:2\n" });
  expect(await resolve(host)).toEqual(records[expected.at(-1)]);
  expect(asked()).toEqual(expected);
});

test("a failing search domain does not hand the name to the next one", async () => {
  const { resolve } = await setUp(
    { "db.prod.test": "fail", "db.dev.test": ["10.0.0.1"] },
    { search: "search prod.test dev.test" },
  );
  await expect(resolve("db")).rejects.toMatchObject({ code: "dns_failed", reason: "ESERVFAIL" });
});

test("past the limit of lookups in flight, a new name is refused at once and a known one is served", async () => {
  const silent = Array.from({ length: 4096 }, (_, index) => `silent-${index}.test`);
  const { resolve } = await setUp({
    "shop.test": ["10.0.0.1"],
    ...Object.fromEntries(silent.map((name) => [name, "hang"])),
  });
  await resolve("shop.test");
  for (const name of silent) resolve(name).catch(() => {});
  await expect(resolve("one-more.test")).rejects.toThrow("4096 other lookups are waiting");
  expect(await resolve("shop.test")).toEqual(["10.0.0.1"]);
});

test.for([400, 1300])("a server that was quick, and slows to %i ms, fails no lookup", async (delayMs) => {
  const names = Array.from({ length: 30 }, (_, index) => `shop-${index}.test`);
  const { dns, resolve } = await setUp(Object.fromEntries(names.map((name) => [name, ["10.0.0.1"]])), { ttl: 0 });
  for (const name of names) await resolve(name);
  dns.delayMs = delayMs;
  const spread = names.map((name, index) => sleep(index * 30).then(() => resolve(name)));
  expect(await Promise.all(spread)).toEqual(names.map(() => ["10.0.0.1"]));
});

test("lookups that get no answer fail, and hold few descriptors however many they are", async () => {
  const names = Array.from({ length: 1000 }, (_, index) => `silent-${index}.test`);
  const { resolve } = await setUp(Object.fromEntries(names.map((name) => [name, "hang"])));
  const before = readdirSync("/dev/fd").length;
  const failing = names.map((name, index) => sleep(index).then(() => resolve(name).catch(({ reason }) => reason)));
  await sleep(1400);
  expect(readdirSync("/dev/fd").length - before).toBeLessThan(25);
  expect(new Set(await Promise.all(failing))).toEqual(new Set(["ETIMEOUT"]));
});

test("servers cannot be given to the system's resolver", () => {
  expect(() => createResolver({ resolver: "system", servers: ["127.0.0.1:5353"] })).toThrow("only one of the two");
});

test("50,000 addresses are kept, and a name that was forgotten is asked for again", async () => {
  const { resolve, asked } = await setUp({
    "shop.test": ["10.0.0.1"],
    "till.test": ["10.0.0.2"],
    "one.test": ["10.0.0.3"],
  });
  await resolve("shop.test");
  await resolve("till.test");
  const records = Array.from({ length: 49_998 }, (_, at) => ({ address: `10.1.${at >> 8}.${at & 255}`, ttl: 60 }));
  const answering = vi.spyOn(Resolver.prototype, "resolve4");
  onTestFinished(() => answering.mockRestore());
  while (records.length > 0) {
    answering.mockResolvedValueOnce(records.splice(0, 5000));
    await resolve(`many-${records.length}.test`);
  }
  await resolve("one.test");
  expect([await resolve("till.test"), await resolve("shop.test")]).toEqual([["10.0.0.2"], ["10.0.0.1"]]);
  expect(asked()).toEqual(["shop.test", "till.test", "one.test", "shop.test"]);
});
