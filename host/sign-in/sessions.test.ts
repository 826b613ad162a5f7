import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import type { Status } from "../../proto/api/admin.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { tokenOf, withTokens } from "../../testkit/gateway.ts";
import { ask } from "../../testkit/http.ts";
import { atEnd, forThisFile } from "../../testkit/lifetime.ts";
import { needs } from "../../testkit/needs.ts";
import { ANY_PORTS, launch, PCX, startPcx, writeConfig } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { Visitor } from "../../testkit/visitor.ts";

const person = (role: string) => ({ kind: "person", role });
const codeIn = (link: string) => ({ code: /#code=(\w+)/.exec(link)?.[1] });

async function signedIn(admin: string, credential: object) {
  const visitor = new Visitor(admin);
  expect(await visitor.statusOf("POST /session", credential)).toBe(200);
  return visitor;
}

describe("on one host", () => {
  const pcx = forThisFile(() =>
    startPcx({
      adminUrl: "https://PCX.example.test/",
      callers: withTokens({ ci: {}, viewer: person("viewer"), approver: person("approver") }),
      workspaces: { shop: { callers: withTokens({ boss: person("admin") }) } },
    }),
  );
  const as = (name: string) => signedIn(pcx.admin, { token: tokenOf(name) });

  test("the console's page is at every path below it, under a strict policy, and only its assets are cached", async () => {
    expect(await ask(pcx.admin, "/")).toMatchObject({ status: 302, headers: { location: "/console/" } });
    const page = await ask(pcx.admin, "/console/");
    expect(page.headers["content-security-policy"]).toMatch(
      /^default-src 'none'; script-src 'self';.*ancestors 'none'$/,
    );
    for (const path of [
      "runs/a.b?x=1",
      "../cli/main.js",
      "assets/%2e%2e/%2e%2e/cli/main.js",
      "assets/..%2f..%2fcli%2fmain.js",
    ])
      expect(await ask(pcx.admin, `/console/${path}`)).toMatchObject({
        text: page.text,
        headers: { "cache-control": "no-store" },
      });
    const { headers } = await ask(pcx.admin, /\/console\/assets\/[^"]+\.js/.exec(page.text)?.[0] as string);
    expect(`${headers["content-type"]} ${headers["cache-control"]}`).toMatch(/javascript.*immutable/);
    expect((await ask(pcx.admin, "/console/assets/gone.js")).status).toBe(404);
  });

  test("a person signs in and out, and a service or a stranger does not", async () => {
    const visitor = new Visitor(pcx.admin);
    const tries = [
      { token: tokenOf("ci") },
      { token: tokenOf("stranger") },
      { code: tokenOf("boss") },
      {},
      { token: "x".repeat(5000) },
    ];
    expect(await Promise.all(tries.map((body) => visitor.statusOf("POST /session", body)))).toEqual([
      403, 401, 401, 400, 413,
    ]);
    expect(await visitor.statusOf("GET /session")).toBe(401);
    expect((await ask(pcx.admin, "/api/v1/session/methods")).body).toEqual({ oidc: false });

    const { headers, body } = await visitor.send("POST /session", { token: ` ${tokenOf("boss")}\n` });
    expect(headers["set-cookie"]?.[0]).toMatch(
      /^pcx_session=\w+; Max-Age=43\d+; Path=\/api\/v1; HttpOnly; SameSite=Strict$/,
    );
    expect(body).toMatchObject({
      name: "boss",
      role: "admin",
      workspace: "shop",
      workspaces: ["shop"],
      operator: false,
    });
    expect(await visitor.statusOf("POST /callers", { name: "till" })).toBe(201);
    expect((await pcx.owner.audit()).items.at(-1)?.author).toBe("shop/boss");
    expect(await visitor.statusOf("POST /session/links")).toBe(403);

    const cookie = `pcx_session=${visitor.cookies.get("pcx_session")}`;
    expect(await visitor.statusOf("DELETE /session")).toBe(204);
    expect([visitor.cookies.size, await visitor.statusOf("GET /whoami", undefined, { cookie })]).toEqual([0, 401]);
  });

  test("a cookie counts only for the console's own page, and never for MCP", async () => {
    const visitor = await as("viewer");
    const { port } = new URL(pcx.admin);
    const cases: [object, number][] = [
      [{ origin: pcx.admin }, 200],
      [{ host: `localhost:${port}`, origin: `http://localhost:${port}` }, 200],
      [{ "pcx-console": "0" }, 403],
      [{ origin: pcx.gateway }, 403],
      [{ origin: "null" }, 403],
      [{ host: `rebound.test:${port}`, origin: `http://rebound.test:${port}` }, 403],
      [{ host: "pcx.example.test", origin: "http://pcx.example.test" }, 403],
    ];
    for (const [headers, status] of cases) {
      expect(await visitor.statusOf("GET /whoami", undefined, { ...headers }), JSON.stringify(headers)).toBe(status);
      expect(await visitor.statusOf("POST /session", { token: tokenOf("viewer") }, { ...headers })).toBe(status);
    }
    expect((await visitor.visit("/api/v1/whoami")).status).toBe(401);
    expect((await visitor.visit("/mcp", { method: "POST", headers: { "pcx-console": "1" } })).status).toBe(401);

    const balanced = { host: "pcx.example.test", origin: "https://pcx.example.test" };
    const { headers } = await visitor.send("POST /session", { token: tokenOf("approver") }, balanced);
    expect(headers["set-cookie"]?.[0]).toMatch(/^__Host-pcx_session=.*Path=\/; HttpOnly; Secure/);
    expect((await visitor.send("GET /session", undefined, balanced)).body).toMatchObject({ name: "approver" });
  });

  test("every route holds a session to the standing that it documents, and to its workspace", async () => {
    const { paths } = (await ask(pcx.admin, "/api/v1/openapi.json")).body as { paths: Record<string, object> };
    const people = { viewer: await as("viewer"), approver: await as("approver"), boss: await as("boss") };
    const mayTry = {
      "For any caller.": ["viewer", "approver", "boss"],
      "For a person.": ["viewer", "approver", "boss"],
      "For a person whose role is approver or admin.": ["approver", "boss"],
      "For an admin.": ["boss"],
      "For an admin of the default workspace.": [],
    };
    const operations = Object.entries(paths).flatMap(([path, methods]) =>
      Object.entries(methods)
        .filter(([, { security }]) => !security)
        .map(([method, { description }]) => [
          `${method} ${path.slice("/api/v1".length).replace(/{\w+}/, "x")}`,
          description,
        ]),
    );
    expect(operations.length).toBeGreaterThan(70);
    for (const [request, description] of operations) {
      const passed = [];
      for (const [name, visitor] of Object.entries(people)) {
        // The name is found wrong after the standing is checked, and before anything is done.
        const status = await visitor.statusOf(`${request}?workspace=-`);
        if (status !== 403) passed.push([name, status]);
        expect(await visitor.statusOf(`${request}?workspace=${name === "boss" ? "default" : "shop"}`), request).toBe(
          403,
        );
      }
      expect(passed, request).toEqual(mayTry[description as keyof typeof mayTry].map((name) => [name, 400]));
    }
  });

  test("the fleet's warnings, which may name any workspace's things, are for operators", async () => {
    writeFileSync(join(pcx.folder, ".pcx/deny.txt"), "not a rule\n");
    const warningsIn = (status: unknown) => (status as Status).processes.flatMap(({ warnings }) => warnings).join();
    await expect.poll(async () => warningsIn(await pcx.owner.status())).toContain("deny.txt:1");
    const { body } = await (await as("boss")).send("GET /status");
    expect(warningsIn(body)).toBe("it has warnings, which an operator can read");
  });

  test("pcx console makes a link that works once, and ends the owner's sessions", async () => {
    const { stdout } = await pcx.cli(["console"]);
    expect(stdout).toMatch(/^https:\/\/pcx\.example\.test\/console\/sign-in#code=\w+\n$/);
    const visitor = await signedIn(pcx.admin, codeIn(stdout));
    const operator = { name: "owner", operator: true, workspace: "shop", workspaces: ["default", "shop"] };
    expect((await visitor.send("GET /session?workspace=shop")).body).toMatchObject(operator);
    expect(await visitor.statusOf("POST /session", codeIn(stdout))).toBe(401);

    const unused = await pcx.owner.session.link();
    await pcx.owner.session.endAll();
    expect([
      await visitor.statusOf("GET /session"),
      await visitor.statusOf("POST /session", codeIn(unused.url)),
    ]).toEqual([401, 401]);
    expect(pcx.stdout() + pcx.stderr()).not.toMatch(/code=|[\da-f]{80}/);
  });
});

test("on a terminal, pcx up prints a link, and the session lasts as long as the file says", async () => {
  needs("script");
  const cwd = scratchFolder();
  writeConfig(cwd, { ...ANY_PORTS, sessions: { life: "1500ms" } });
  const up = launch("script", ["-qec", `exec "${process.execPath}" "${PCX}" up`, "/dev/null"], { cwd });
  // Killing `script` outright would leave pcx running.
  atEnd(() => up.stop());
  await expect.poll(up.stdout).toContain("signs you in once");
  const link = /http\S+#code=\w+/.exec(up.stdout())?.[0] as string;
  const visitor = await signedIn(new URL(link).origin, codeIn(link));
  await expect.poll(() => visitor.statusOf("GET /session")).toBe(401);
});

test("a session holds on every host of a mesh, and ends on all within a second of revoking, disabling or signing out", {
  retry: 1,
}, async () => {
  const fleet = await startFleet();
  const [one, other] = await Promise.all([fleet.host(), fleet.host()]);
  const { owner } = one;
  await owner.callers.create({ name: "ada", kind: "person" });
  const [first, second] = [await owner.tokens.create({ caller: "ada" }), await owner.tokens.create({ caller: "ada" })];
  async function sessionOf(credential: object) {
    const here = await signedIn(one.admin, credential);
    const cookie = `pcx_session=${here.cookies.get("pcx_session")}`;
    const elsewhere = () => new Visitor(other.admin).statusOf("GET /whoami", undefined, { cookie });
    await expect.poll(elsewhere).toBe(200);
    return { here, elsewhere };
  }
  const [revoked, disabled] = [await sessionOf({ token: first.token }), await sessionOf({ token: second.token })];
  const leaving = await sessionOf(codeIn((await other.owner.session.link()).url));

  await leaving.here.send("DELETE /session");
  expect(await leaving.elsewhere()).toBe(401);
  await owner.tokens.revoke(first.id);
  await expect.poll(revoked.elsewhere, { timeout: 1000 }).toBe(401);
  expect(await disabled.elsewhere()).toBe(200);
  await owner.callers.disable("ada");
  await expect.poll(disabled.elsewhere, { timeout: 1000 }).toBe(401);
  await owner.callers.enable("ada");
  await sessionOf({ token: second.token });
  expect(await disabled.elsewhere()).toBe(401);
});
