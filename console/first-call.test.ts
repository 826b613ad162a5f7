import { expect, test } from "vitest";
import { accessibilityFaults, openConsole } from "../testkit/browser.ts";
import { startPcx } from "../testkit/pcx.ts";
import { startUpstream } from "../testkit/upstream.ts";

const KEY = "sk-live-0123456789abcdef";

test("an empty install leads to a first call, shows the token once, and outlasts a restart", async () => {
  const upstream = await startUpstream((_, response) => response.end("hello from upstream"));
  const pcx = await startPcx({ callers: {} });
  const page = await openConsole(pcx, "/sign-in", { token: null });
  const link = (name: string) => page.getByRole("link", { name, exact: true });
  const button = (name: string) => page.getByRole("button", { name, exact: true });

  await page.goto((await pcx.owner.session.link()).url);
  await link("Create a connection").waitFor();
  expect(await accessibilityFaults(page)).toEqual([]);
  await link("Create a connection").click();
  await page.getByLabel("Name", { exact: true }).fill("shop");
  await page.getByLabel("URL").fill("shop.test");
  await page.getByLabel("Token").fill(KEY);
  await button("Create connection").click();
  expect(await page.getByRole("alert").innerText()).toContain("URL: write a URL that starts with https://");
  await page.getByLabel("URL").fill(upstream.url);
  await button("Create connection").click();

  // Loopback is refused until the connection is given it.
  await button("Test").click();
  await page.getByText("it fails at the stage “address”").waitFor();
  await link("Edit").click();
  await page.getByLabel("Inside addresses").fill("127.0.0.1/32");
  await button("Save").click();
  await button("Send GET").click();
  await page.getByText("hello from upstream").waitFor();
  expect(upstream.seen).toMatchObject([{ headers: { authorization: `Bearer ${KEY}` } }]);

  await link("Overview").click();
  await link("Create a caller").click();
  await page.getByLabel("Name", { exact: true }).fill("app");
  await button("Create caller").click();
  await button("Create a token").click();
  await button("Create").click();
  const command = await page.getByRole("dialog").getByText("curl -H").innerText();
  const [, token = "", url] = /Bearer (\S+)" (\S+)/.exec(command) ?? [];
  const call = () => fetch(url, { headers: { authorization: `Bearer ${token}` } });
  expect(await (await call()).text()).toBe("hello from upstream");
  await button("Done").click();
  await page.getByRole("table", { name: "Log" }).getByText("200").waitFor();
  expect(await page.content()).not.toContain(token);
  expect(await page.evaluate("JSON.stringify([localStorage, sessionStorage, history.state])")).not.toContain(token);

  const lost = page.getByText("The connection to pcx is lost");
  await pcx.stop();
  await lost.waitFor();
  const ports = { admin: new URL(pcx.admin).host, listen: new URL(pcx.gateway).host };
  await startPcx({ callers: {}, ...ports }, { folder: pcx.folder });
  await lost.waitFor({ state: "detached" });
  await call();
  await page.getByRole("table", { name: "Log" }).getByText("200").nth(1).waitFor();

  await button("Revoke").click();
  await page.getByRole("dialog").getByRole("button", { name: "Revoke" }).click();
  await page.getByText("revoked", { exact: true }).waitFor();
  await expect.poll(async () => (await call()).status).toBe(401);
}, 180_000);
