import { expect, test } from "vitest";
import { askByProxy, tokenOf, withTokens } from "../../testkit/gateway.ts";
import { clientOf, startPcx } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const PATIENTLY = { timeout: 20_000 };

test("tokens show their last use through a restart, and one that has ended leaves a record at each port", async () => {
  const { connection } = await startUpstream();
  const rights = { connections: ["api"] };
  const callers = withTokens({ proxied: rights, calling: rights, unused: rights });
  const config = { connections: { api: connection }, callers };
  const first = await startPcx(config);
  const bearer = (token: string) => ({ headers: { authorization: `Bearer ${token}` } });
  const usedBy = async ({ owner } = first) =>
    (await owner.tokens.list()).flatMap(({ caller, lastUsedAt }) => (lastUsedAt ? caller : [])).sort();

  const before = Date.now();
  expect(await first.ask("/c/api/", bearer(tokenOf("proxied")))).toMatchObject({ status: 200 });
  await clientOf(first, tokenOf("calling")).whoami();
  await expect.poll(usedBy, PATIENTLY).toEqual(["calling", "proxied"]);
  const [proxied] = await first.owner.tokens.list({ caller: "proxied" });
  expect(Date.parse(proxied.lastUsedAt)).toBeGreaterThanOrEqual(before);
  await first.stop();

  const pcx = await startPcx(config, { folder: first.folder });
  expect(await usedBy(pcx)).toEqual(["calling", "proxied"]);
  expect((await pcx.cli(["token", "list"])).stdout).toContain(proxied.lastUsedAt);

  const expired = await pcx.owner.tokens.create({ caller: "calling", expiresIn: "1ms" });
  await pcx.owner.tokens.revoke(proxied.id);
  expect(await pcx.ask("/c/api/", bearer("a-guess"))).toMatchObject({ status: 401 });
  for (let n = 0; n < 3; n++) {
    expect(await askByProxy(pcx, "http://shop.test/cart", "proxied")).toMatchObject({ status: 407 });
    expect(await pcx.ask("/c/api/x?key=value", bearer(expired.token))).toMatchObject({ status: 401 });
    await expect(clientOf(pcx, tokenOf("proxied")).whoami()).rejects.toMatchObject({ code: "unauthenticated" });
  }
  const refusals = async () => (await pcx.records({ denied: true })).sort((a, b) => a.at.localeCompare(b.at));
  const revoked = { tokenId: proxied.id, caller: "proxied", rule: "token revoked", client: "127.0.0.1" };
  await expect.poll(refusals, PATIENTLY).toMatchObject([
    { ...revoked, status: 407, host: "shop.test", port: 80 },
    { tokenId: expired.id, rule: "token expired", status: 401, path: "/c/api/x?key=" },
    { ...revoked, status: 401, path: "/api/v1/whoami" },
  ]);
});
