import { expect, test } from "vitest";
import { startAuthorizationServer } from "../../testkit/authorization-server.ts";
import { accessibilityFaults, openConsole } from "../../testkit/browser.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";

test("an admin logs a connection of pcx.yaml in, and out again", async () => {
  const issuer = await startAuthorizationServer();
  const api = await startUpstream(
    async (request, response) => (await issuer.protect(api.url, request, response)) || response.end(),
  );
  const pcx = await startPcx({ connections: { crm: { ...api.connection, auth: { type: "oauth2" } } } });
  const status = async () => (await pcx.ask("/c/crm/")).status;
  const page = await openConsole(pcx, "/connections/crm", { origins: [issuer.url] });
  const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
  async function logInAs(account) {
    await press("Log in");
    await press("Go on");
    await page.getByLabel("Login", { exact: true }).and(page.locator("input")).fill(account);
    await press("Go on");
  }

  await logInAs("");
  await page.getByRole("alert").getByText("access_denied").waitFor();
  expect(await status()).toBe(503);

  await page.goto("/console/connections/crm");
  await logInAs("ada");
  await page.getByRole("button", { name: "Log in again" }).waitFor();
  expect(page.url()).not.toContain("code=");
  expect(await accessibilityFaults(page)).toEqual([]);
  await expect.poll(status).toBe(200);

  await press("Log out");
  await press("Log out", page.getByRole("dialog"));
  await expect.poll(status).toBe(503);
});
