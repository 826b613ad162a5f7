import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { accessibilityFaults, openConsole } from "../../testkit/browser.ts";
import { tokenOf, withTokens } from "../../testkit/gateway.ts";
import { startIdentityProvider } from "../../testkit/identity-provider.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { startPcx } from "../../testkit/pcx.ts";

const shared = forThisFile(async () => {
  const provider = await startIdentityProvider({
    ada: { email: "ada@example.test", groups: ["leads"] },
    bob: { email: "bob@example.test", groups: ["chess"] },
  });
  const pcx = await startPcx({
    callers: withTokens({ ci: {}, vera: { kind: "person" } }),
    oidc: { ...provider.oidc, groups: { leads: { role: "approver" } } },
  });
  provider.register(pcx.admin);
  return { provider, pcx };
});

const shows = (page: Page, name: string) => page.getByRole("banner").getByText(name).first().waitFor();
const says = (page: Page, words: string) => page.getByRole("alert").getByText(words).waitFor();
const asksToSignIn = (page: Page) => page.getByRole("heading", { name: "Sign in to pcx" }).waitFor();

test("a link signs the owner in once, with a cookie that the page cannot read, until they sign out", async () => {
  const { url } = await shared.pcx.owner.session.link();
  const page = await openConsole(shared.pcx, url.split("/console")[1] as string, { token: null });
  await shows(page, "owner");
  expect([page.url(), await page.evaluate("document.cookie")]).toEqual([`${shared.pcx.admin}/console/`, ""]);

  await page.getByRole("button", { name: "Sign out" }).click();
  await asksToSignIn(page);
  expect(await page.context().cookies()).toEqual([]);
  await page.goto(url);
  await says(page, "that link was used already");
});

test("a token signs a person in to the page that they asked for, until it is revoked", async () => {
  const { pcx } = shared;
  const page = await openConsole(pcx, "/audit", { token: null });
  async function enter(name: string) {
    await page.getByLabel("Token").fill(tokenOf(name));
    await page.keyboard.press("Enter");
  }
  await enter("ci");
  await says(page, "only a person signs in");
  expect(await accessibilityFaults(page)).toEqual([]);
  await enter("vera");
  await shows(page, "vera");
  expect(page.url()).toBe(`${pcx.admin}/console/audit`);

  await pcx.owner.tokens.revoke((await pcx.owner.tokens.list({ caller: "vera" }))[0]?.id as string);
  await asksToSignIn(page);
});

test("the provider signs in someone whose group has a role, and anyone else reads why not", async () => {
  const { pcx, provider } = shared;
  const page = await openConsole(pcx, "/audit", { token: null, origins: [provider.url] });
  async function enter(login: string) {
    await page.getByRole("link", { name: "Sign in with your organization" }).click();
    await page.getByLabel("Login").fill(login);
    await page.keyboard.press("Enter");
  }
  await enter("bob");
  await says(page, "bob@example.test is in no group");
  await page.context().clearCookies();
  await page.goto("/console/audit");
  await enter("ada");
  await shows(page, "ada@example.test");
  expect(page.url()).toBe(`${pcx.admin}/console/audit`);
});
