import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { recordingLog, startEmbeddedMesh } from "../testkit/mesh.ts";
import { joinNats, startNats } from "../testkit/nats.ts";
import { encodeJson } from "./format.ts";
import type { Mesh } from "./mesh.ts";
import { Singleton } from "./singleton.ts";

const PATIENTLY = { timeout: 20_000 };

/** Is in `working` for as long as it does the job. */
function compete(mesh: Mesh, name: string, working: Set<string>): Singleton {
  const singleton = new Singleton({ name, mesh, log: recordingLog().log }, "the job", async (signal) => {
    working.add(name);
    await once(signal, "abort");
    working.delete(name);
  });
  onTestFinished(() => singleton.close());
  return singleton;
}

test("one host does the job, and another takes over when that one leaves, or is lost", async () => {
  const nats = await startNats();
  const [a, b, c] = await Promise.all([
    joinNats(nats, "host", "a"),
    joinNats(nats, "host", "b"),
    joinNats(nats, "host", "c"),
  ]);
  const working = new Set<string>();
  const first = compete(a, "a", working);
  await expect.poll(() => [...working], PATIENTLY).toEqual(["a"]);
  compete(b, "b", working);
  await first.close();
  await expect.poll(() => [...working], PATIENTLY).toEqual(["b"]);

  const last = compete(c, "c", working);
  await b.close();
  await expect.poll(() => last.isRunningHere, PATIENTLY).toBe(true);
});

test("a holder that answers keeps the job, and stops once its lease is another's", async () => {
  const mesh = await startEmbeddedMesh();
  const working = new Set<string>();
  compete(mesh, "a", working);
  await expect.poll(() => [...working], PATIENTLY).toEqual(["a"]);

  let probes = 0;
  await mesh.requests.serve({ tier: "host", name: "job-b" }, async () => Buffer.of(++probes));
  await mesh.state.put("runs", "singleton/the job", encodeJson({ host: "b", address: "job-b" }));
  await expect.poll(() => probes, PATIENTLY).toBeGreaterThan(3);
  expect([...working]).toEqual([]);
});

test("work that fails is logged and started again", async () => {
  const { log, lines } = recordingLog();
  let starts = 0;
  const singleton = new Singleton({ name: "a", mesh: await startEmbeddedMesh(), log }, "the job", async (signal) => {
    if (++starts === 1) throw new Error("no luck");
    await once(signal, "abort");
  });
  await expect.poll(() => starts, PATIENTLY).toBe(2);
  await singleton.close();
  expect(lines).toEqual(["the job failed, and will start again: no luck"]);
});
