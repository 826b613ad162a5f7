/** A held request, from its notice to its decision on a phone, over NATS. */
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { openConsole, PHONE } from "../../testkit/browser.ts";
import { CHAT_PATH, startChat } from "../../testkit/chat.ts";
import { approvalOf, startBank } from "../../testkit/confirm.ts";
import { act, button, isSound, link, see } from "../../testkit/console.ts";
import { startFleet, statusAt } from "../../testkit/fleet.ts";
import { tokenOf, until, withTokens } from "../../testkit/gateway.ts";
import { startIdentityProvider } from "../../testkit/identity-provider.ts";
import { askAsCi, TOKEN } from "../../testkit/pcx.ts";

test("a notice's link leads through sign-in to the request, which says whether it has gone ahead", async () => {
  const [fleet, bank, chat] = await Promise.all([startFleet(), startBank(), startChat()]);
  const provider = await startIdentityProvider({ ada: { email: "ada@example.test", groups: ["finance"] } });
  const config = {
    connections: {
      bank: { ...bank.connection, confirm: [{ rule: "POST /refunds", approvers: ["finance"] }] },
      chat: chat.connection,
    },
    callers: { ci: { token: TOKEN, connections: ["bank"] }, ...withTokens({ vera: { kind: "person" } }) },
    approvals: { hold: "0s" },
    notify: [{ on: "approval.requested", connection: "chat", path: CHAT_PATH }],
    oidc: { ...provider.oidc, groups: { finance: { role: "approver" } } },
  };
  const [host, { gateway }] = await Promise.all([fleet.host({ config }), fleet.gateway()]);
  provider.register(host.admin);
  await expect.poll(() => statusAt(gateway, "/c/bank/")).toBe(200);
  bank.arrived();
  const refund = (body: string) => askAsCi(gateway, "/c/bank/refunds", { method: "POST", body });
  const id = approvalOf(await refund("charge=ch_1&amount=500"));
  const url = /http\S+/.exec((await until(() => chat.notices[0])).text)[0];
  const follow = (): Promise<Page> =>
    openConsole(host, url.split("/console")[1], { token: null, viewport: PHONE, origins: [provider.url] });

  const viewer = await follow();
  await viewer.getByLabel("Token").fill(tokenOf("vera"));
  await viewer.keyboard.press("Enter");
  await see(viewer, "Only those who may decide can read its headers and body.");
  expect(await viewer.content()).not.toContain("ch_1");

  const page = await follow();
  await link(page, "Sign in with your organization").click();
  await page.getByLabel("Login").fill("ada");
  await page.keyboard.press("Enter");
  await see(page, "charge=ch_1&amount=500");
  expect(page.url()).toBe(`${host.admin}/console/w/default/approvals/${id}`);
  const { y, height } = await button(page, "Approve").boundingBox();
  expect(y + height).toBeLessThanOrEqual(PHONE.height);
  await isSound(page);
  await act(page, "Approve");
  await see(page, /Approved by ada@example.test.*has not gone ahead yet/);
  await isSound(page);
  expect((await refund("charge=ch_1&amount=500")).status).toBe(200);
  await see(page, "It went ahead");
  expect(await button(page, "Withdraw").count()).toBe(0);

  await page.goto(`/console/approvals/${approvalOf(await refund("charge=ch_2"))}`);
  await act(page, "Approve");
  await act(page, "Withdraw");
  expect((await refund("charge=ch_2")).status).toBe(403);
  expect(bank.arrived()).toEqual(["POST /refunds charge=ch_1&amount=500"]);
});
