import { expect, test } from "vitest";
import { ask } from "../../../testkit/http.ts";
import { forThisFile } from "../../../testkit/lifetime.ts";
import { clientOf, ownerOf, startPcx } from "../../../testkit/pcx.ts";
import { startUpstream } from "../../../testkit/upstream.ts";

const BOSS = "boss-token-0123456789abcdefghij";
const REFUSAL = { code: "denied", message: expect.stringContaining("inside range 127.0.0.1/32") };

const shared = forThisFile(async () => {
  const upstream = await startUpstream();
  const templates = { inside: upstream.connection, outside: { url: upstream.url } };
  const callers = { boss: { kind: "person", role: "admin", token: BOSS } };
  const pcx = await startPcx({ workspaces: { shop: { templates, callers } } });
  const statusOf = async (name) =>
    (await ask(pcx.gateway, `/c/${name}/`, { headers: { authorization: `Bearer ${BOSS}` } })).status;
  return { ...upstream.connection, statusOf, tenant: clientOf(pcx, BOSS), operator: ownerOf(pcx.folder, "shop") };
});

test("a workspace's admin opens no inside range, of its own or by a template, and an operator does", async () => {
  const { url, private: ranges, statusOf, tenant, operator } = shared;
  await tenant.connections.create({ name: "plain", url });
  await tenant.connections.create({ name: "extended", extends: "outside" });
  await tenant.callers.create({ name: "till", hosts: ["*"] });

  for (const open of [
    (by) => by.connections.create({ name: "own", url, private: ranges }),
    (by) => by.connections.create({ name: "inherited", extends: "inside" }),
    (by) => by.connections.update("extended", { extends: "inside" }),
    (by) => by.callers.create({ name: "crawler", private: ranges }),
    (by) => by.callers.update("till", { private: ranges }),
  ]) {
    await expect(open(tenant)).rejects.toMatchObject(REFUSAL);
    await open(operator);
  }

  await expect(tenant.connections.update("plain", { private: ranges })).rejects.toMatchObject(REFUSAL);
  expect(await statusOf("plain")).toBe(403);
  await operator.connections.update("plain", { private: ranges });
  await expect.poll(() => statusOf("plain")).toBe(200);
});

test("it cannot aim an operator's range elsewhere, and can change the secret or give the range up", async () => {
  const { url, private: ranges, tenant, operator } = shared;
  const auth = { type: "bearer", token: "first-key-0123456789" };
  await operator.connections.create({ name: "billing", url, auth, private: ranges });
  await operator.callers.create({ name: "clerk", hosts: ["billing.test"], private: ranges });

  const elsewhere = { url: "http://other.test", auth };
  await expect(tenant.connections.update("billing", elsewhere)).rejects.toMatchObject(REFUSAL);
  await expect(tenant.callers.update("clerk", { hosts: ["*:*"] })).rejects.toMatchObject(REFUSAL);

  await tenant.secrets.set("billing", "second-key-0123456789");
  expect(await tenant.callers.disable("clerk")).toMatchObject({ disabled: true, hosts: ["billing.test"] });
  expect(await tenant.connections.update("billing", { ...elsewhere, private: [] })).toMatchObject({ private: [] });
});
