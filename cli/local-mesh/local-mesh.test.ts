import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { metricAt, statusAt } from "../../testkit/fleet.ts";
import { CURRENT_NATS } from "../../testkit/nats.ts";
import { needs } from "../../testkit/needs.ts";
import { ANY_PORTS, launchPcx, ownerOf, runPcx, startPcx, TOKEN, whenReady, writeConfig } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";

test("one command runs a whole mesh, which outlives the loss of a gateway and leaves no process behind", async () => {
  needs("nats-server");
  const cwd = scratchFolder();
  const { connection: api } = await startUpstream();
  writeFileSync(join(cwd, "hi.yaml"), "{ name: hi, steps: { greet: { tool: greet.greet, with: { name: Ada } } } }");
  writeConfig(cwd, {
    ...ANY_PORTS,
    connections: { api },
    callers: { ci: { token: TOKEN, connections: ["api"] } },
    modules: { greet: { path: fileURLToPath(new URL("../../examples/modules/greet", import.meta.url)) } },
    workflows: ["hi.yaml"],
  });
  const running = launchPcx(["mesh", "--json", "--nats-server", CURRENT_NATS], { cwd });
  onTestFinished(() => running.stop());
  const { processes } = await whenReady(running);
  const named = Object.fromEntries(processes.map((each) => [each.name, each]));
  const owner = ownerOf(cwd);

  const fleet = (await owner.status()).processes.map(({ name, ready }) => ready && name);
  expect(fleet).toEqual(["gateway-1", "gateway-2", "host-1", "host-2", "node-1"]);
  expect(await owner.workflows.list()).toMatchObject([{ name: "hi", latest: 1 }]);
  expect(await metricAt(named["host-2"].metrics, "pcx_fleet_processes")).toBe(5);
  expect(await statusAt(named["gateway-1"].url, "/c/api/")).toBe(200);
  const stranger = connect(Number(new URL(named.nats.url).port), "127.0.0.1");
  stranger.write("CONNECT {}\r\nPING\r\n");
  expect((await stranger.toArray()).join("")).toContain("Authorization Violation");

  expect(JSON.parse(readFileSync(join(cwd, ".pcx/nats.conf"), "utf8")).jetstream.sync_interval).toBe("always");

  process.kill(named["gateway-1"].pid, "SIGKILL");
  await expect.poll(running.stderr).toContain("gateway-1 has ended");
  expect(await statusAt(named["gateway-2"].url, "/c/api/")).toBe(200);

  expect(await running.stop()).toMatchObject({ code: 0 });
  for (const { pid } of processes) expect(() => process.kill(pid, 0)).toThrow("ESRCH");

  expect((await (await startPcx({}, { folder: cwd })).stop()).stderr).toContain("holds the data of `pcx mesh`");
});

test("it says what to install, and names the process that could not start", async () => {
  needs("nats-server");
  const cwd = scratchFolder();
  const { port } = await startUpstream();
  expect(await runPcx(["mesh", "--nats-server", "./missing"], { cwd })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("install nats-server"),
  });
  expect(await runPcx(["mesh", "--nats-server", CURRENT_NATS, "--admin", `127.0.0.1:${port}`], { cwd })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("host-1 did not start"),
  });
});
