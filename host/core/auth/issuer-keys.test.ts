import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { createKeyFile, Keyring } from "../../../access/keyring.ts";
import { encodeJson } from "../../../mesh/format.ts";
import { makeKey } from "../../../testkit/issuer.ts";
import { stopClock } from "../../../testkit/limits.ts";
import { recordingLog, startEmbeddedMesh, startReplica } from "../../../testkit/mesh.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { Store } from "../store/store.ts";
import { IssuerKeys, REFRESH_MS } from "./issuer-keys.ts";

// Fake timers do not reach this module.
vi.mock("node:timers/promises", async (original) => ({
  ...(await original()),
  setTimeout: (ms) => new Promise((resolve) => setTimeout(resolve, ms)),
}));

const BY = { author: "test", reason: "test" };

test("an issuer's keys are fetched again when they are 5 min old, and one that it has withdrawn goes", async () => {
  const mesh = await startEmbeddedMesh();
  const keyFile = join(scratchFolder(), "key");
  createKeyFile(keyFile);
  const store = new Store(mesh, await startReplica({ mesh }), new Keyring(keyFile));
  await store.change(BY, (transaction) => transaction.put("issuer", ["cluster"], { name: "cluster" }));
  // In a gateway's place. The issuer has another key each time.
  await mesh.requests.serve({ tier: "gateway" }, async () => encodeJson({ keys: [makeKey().jwk] }));
  const fetches = vi.spyOn(mesh.requests, "send");
  const held = () => store.documents.get("issuer-keys", "cluster")?.keys;

  stopClock();
  const keys = new IssuerKeys(store, mesh, recordingLog().log);
  onTestFinished(() => keys.close());
  keys.start();
  while (!held()) await nextTurn();
  const [first] = held();
  // Changes take turns, so the one that stored the keys has ended by then.
  await store.change(BY, () => {});

  await vi.advanceTimersByTimeAsync(REFRESH_MS - 1);
  expect(fetches).toHaveBeenCalledTimes(1);
  await vi.advanceTimersByTimeAsync(1);
  expect(fetches).toHaveBeenCalledTimes(2);
  await expect.poll(held).not.toContainEqual(first);
  expect(held()).toHaveLength(1);
});
