import { expect, test } from "vitest";
import { PcxError } from "../proto/failure.ts";
import { startFleet } from "../testkit/fleet.ts";
import { startHoldingUpstream } from "../testkit/gateway.ts";
import { startEmbeddedMesh } from "../testkit/mesh.ts";
import { startService } from "./service.ts";

test("a drain outlasts a request that fails, and takes no new one", async () => {
  const { requests } = await startEmbeddedMesh();
  const open = [];
  const at = { tier: "node", name: "one" };
  const service = await startService(requests, [at], () => new Promise((...settle) => open.push(settle)));
  const send = () => requests.send(at, Buffer.of(), { timeoutMs: 60_000 });
  const [failing, slow] = [send(), send()];
  await expect.poll(() => service.open).toBe(2);

  const openWhenDrained = service.drain().then(() => service.open);
  const [[, reject], [resolve]] = open;
  reject(new PcxError("invalid", "no"));
  await expect(failing).rejects.toMatchObject({ code: "invalid" });
  await expect(send()).rejects.toMatchObject({ code: "unavailable" });
  resolve(Buffer.from("late"));
  expect([String(await slow), await openWhenDrained, service.finished]).toEqual(["late", 0, 2]);
});

test("a gateway that is stopping finishes a tool call that has a further request to make", async () => {
  const [fleet, upstream] = await Promise.all([startFleet(), startHoldingUpstream()]);
  const { owner } = await fleet.host({ config: { connections: { api: upstream.connection } } });
  const gateway = await fleet.gateway();
  const calling = owner.tools.call("http.request", { connection: "api", path: "/hold", redirects: 1 });
  const first = await upstream.nextHeld();

  const stopping = gateway.stop();
  await expect.poll(() => fetch(`${gateway.gateway}/readyz`).catch(() => "closed")).toBe("closed");
  first.writeHead(302, { location: "/hold/more" }).end();
  (await upstream.nextHeld()).end("whole");
  expect(await calling).toMatchObject({ status: 200, body: "whole" });
  expect(await stopping).toMatchObject({ code: 0 });
});
