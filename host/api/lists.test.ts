import { expect, test } from "vitest";
import { createClient } from "../../client/index.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { clientOf, startPcx } from "../../testkit/pcx.ts";

const BOSS = "boss-token-0123456789abcdefghij";
const names = Array.from({ length: 120 }, (_, index) => `api-${String(index).padStart(3, "0")}`);

const shared = forThisFile(async () => {
  const pcx = await startPcx({
    templates: { partner: { url: "https://partner.test" } },
    connections: Object.fromEntries(names.map((name) => [name, { url: "https://api.test" }])),
    workspaces: { shop: { callers: { boss: { kind: "person", role: "admin", token: BOSS } } } },
  });
  const boss = clientOf(pcx, BOSS);
  for (const name of ["one", "two", "three"]) {
    await pcx.owner.callers.create({ name });
    await boss.callers.create({ name: `till-${name}` });
  }
  await pcx.owner.workspaces.create("lab");
  return { pcx, owner: pcx.owner, boss };
});

const namesIn = (items: { name: string }[]) => items.map(({ name }) => name);

test("connections and tokens are paged and searched on the server", async () => {
  const { owner } = shared;
  expect(await owner.connections.list()).toHaveLength(120);
  expect(namesIn(await owner.connections.list({ after: "api-049", limit: 2 }))).toEqual(["api-050", "api-051"]);
  expect(namesIn(await owner.connections.list({ search: "API-11" }))).toEqual(names.slice(110));
  expect(await owner.templates.list()).toEqual([{ name: "partner" }]);

  await owner.tokens.create({ caller: "ci" });
  const [first, second] = await owner.tokens.list({ caller: "ci" });
  expect(await owner.tokens.list({ caller: "ci", limit: 1 })).toEqual([first]);
  expect(await owner.tokens.list({ caller: "ci", after: first.id })).toEqual([second]);
});

test("commits come newest first, in full pages of the reader's own workspace", async () => {
  const { pcx, owner, boss } = shared;
  const reasons = ({ items }) => items.map(({ reason }) => reason);
  const first = await boss.commits.list({ limit: 2 });
  expect(reasons(first)).toEqual(["create caller till-three", "create caller till-two"]);
  const rest = await boss.commits.list({ before: first.next });
  expect(rest.items).toMatchObject([{ reason: "create caller till-one" }, { total: 2 }]);
  expect(rest.next).toBeUndefined();

  expect(reasons(await owner.commits.list({ author: "BOSS", search: "two" }))).toEqual(["create caller till-two"]);
  expect((await owner.commits.list({ search: "api-077" })).items).toMatchObject([{ changes: [{ name: "api-077" }] }]);

  // A workspace belongs to no workspace.
  const root = await owner.callers.create({ name: "root", kind: "person", role: "admin" });
  const { token } = await owner.tokens.create({ caller: root.name });
  const operatorInShop = createClient({ url: pcx.admin, token, workspace: "shop" });
  expect(reasons(await operatorInShop.commits.list({ limit: 1 }))).toEqual(["create workspace lab"]);
});

test("a large commit is read a page at a time, and only by its own workspace", async () => {
  const { owner, boss } = shared;
  const [{ sequence }] = (await owner.commits.list({ search: "api-000" })).items;
  const page = await owner.commits.get(sequence, { search: "api-", after: 50 });
  expect(namesIn(page.changes)).toEqual(names.slice(50, 100));
  expect(page.next).toBe(100);
  expect((await boss.commits.get(sequence, { search: "api-" })).changes).toEqual([]);

  const [theirs] = (await owner.commits.list({ search: "caller one" })).items;
  expect(await owner.commits.get(theirs.sequence)).toMatchObject({
    changes: [{ before: null, after: { name: "one" } }],
  });
  await expect(boss.commits.get(theirs.sequence)).rejects.toMatchObject({ code: "not_found" });
  await expect(owner.commits.get(1e9)).rejects.toMatchObject({ code: "not_found" });
});
