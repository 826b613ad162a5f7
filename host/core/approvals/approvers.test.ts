import { expect, test } from "vitest";
import { tokenOf, until, withTokens } from "../../../testkit/gateway.ts";
import { startIdentityProvider } from "../../../testkit/identity-provider.ts";
import { clientOf, startPcx } from "../../../testkit/pcx.ts";
import { Visitor } from "../../../testkit/visitor.ts";
import { add, refusal } from "../../../testkit/workflows.ts";

test("only the named people and groups decide, and a step's own list replaces that of its kind", async () => {
  const provider = await startIdentityProvider({});
  const approver = { kind: "person", role: "approver" };
  const pcx = await startPcx({
    callers: withTokens({ ann: approver, bob: approver, vera: { kind: "person" } }),
    oidc: { ...provider.oidc, groups: { finance: { role: "approver" } } },
    approvals: { approvers: { workflow: ["ann"], step: ["ann"] } },
  });
  provider.register(pcx.admin);
  provider.accounts.fay = { email: "fay@example.test", groups: ["finance"] };
  const fay = new Visitor(pcx.admin);
  await fay.follow("/api/v1/session/oidc", "fay", "/console/");
  const [ann, bob, vera] = ["ann", "bob", "vera"].map((name) => clientOf(pcx, tokenOf(name)).approvals);

  const steps = {
    put: { tool: "memory.put", with: { key: "k", value: 1 } },
    byGroup: { decision: "Pay?", approvers: ["finance", "vera"] },
    byAddress: { needs: "byGroup", decision: "Sure?", approvers: ["Fay@Example.test"] },
    byKind: { needs: "byAddress", decision: "Ship?" },
  };
  const { approval } = await add(pcx.owner, { name: "pay", steps });
  for (const other of [bob, pcx.owner.approvals])
    await expect(other.approve(approval)).rejects.toMatchObject(refusal("denied", "only ann may decide"));
  await expect(bob.reject(approval)).rejects.toMatchObject(refusal("denied", "only ann may decide"));
  await ann.approve(approval);

  const { id: run } = await pcx.owner.runs.start("pay");
  const next = (text: string) => until(async () => (await bob.list({})).find(({ asks }) => asks[0].text === text));
  const byGroup = await next("Pay?");
  expect(byGroup.approvers).toEqual(["finance", "vera"]);
  await expect(ann.approve(byGroup.id)).rejects.toMatchObject(refusal("denied", "only finance or vera may decide"));
  await expect(vera.approve(byGroup.id)).rejects.toMatchObject(refusal("denied", "whose role is approver"));
  await pcx.owner.callers.create({ name: "finance", ...approver });
  const namesake = clientOf(pcx, (await pcx.owner.tokens.create({ caller: "finance" })).token).approvals;
  await expect(namesake.approve(byGroup.id)).rejects.toMatchObject(refusal("denied", "only finance or vera"));
  for (const text of ["Pay?", "Sure?"])
    expect((await fay.send(`POST /approvals/${(await next(text)).id}/approve`, {})).status).toBe(200);

  const byKind = await next("Ship?");
  expect(byKind.approvers).toEqual(["ann"]);
  expect((await fay.send(`POST /approvals/${byKind.id}/approve`, {})).status).toBe(403);
  await ann.approve(byKind.id);
  expect((await pcx.owner.runs.wait(run)).steps.byGroup.output).toMatchObject({ by: "fay@example.test" });
  expect(await bob.withdraw(approval)).toMatchObject({ status: "withdrawn" });

  const stray = { name: "stray", steps: { a: { value: 1, approvers: ["ann"] } } };
  await expect(add(pcx.owner, stray)).rejects.toMatchObject(refusal("invalid", "goes only with decision"));
});
