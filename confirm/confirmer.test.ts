import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { createKeyFile, Keyring } from "../access/keyring.ts";
import { Documents, documentKey } from "../proto/config/documents.ts";
import { MINUTE } from "../proto/units.ts";
import { many } from "../testkit/limits.ts";
import { commit, startEmbeddedMesh, startReplica } from "../testkit/mesh.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { Confirmer, MAX_HELD } from "./confirmer.ts";
import { MAX_ANSWER_LIFE_MS } from "./question-store.ts";

const refundBy = (caller) => ({
  ...{ workspace: "default", kind: "request", subject: caller, summary: "POST /refunds", identity: "refund" },
  content: { caller, body: Buffer.alloc(0) },
});

async function startConfirmer(policy = {}) {
  const mesh = await startEmbeddedMesh();
  await commit(mesh, { [documentKey("approval-policy")]: { value: policy } });
  const keyFile = join(scratchFolder(), "key");
  createKeyFile(keyFile);
  const confirmer = new Confirmer(mesh, new Documents(await startReplica({ mesh })), new Keyring(keyFile));
  onTestFinished(() => confirmer.close());
  return confirmer;
}

test("one held request too many is refused at once, and another caller's is still held", async () => {
  const confirmer = await startConfirmer();
  const hold = (caller) =>
    confirmer
      .hold(refundBy(caller), { timeLeftMs: Infinity, signal: new AbortController().signal })
      .catch(({ code }) => code);
  const held = [...many(MAX_HELD, () => hold("flood")), hold("other")];
  expect(await hold("flood")).toBe("rate_limited");
  expect(confirmer.held).toBe(MAX_HELD + 1);
  confirmer.close();
  expect(new Set(await Promise.all(held))).toEqual(new Set(["unavailable"]));
});

test.for([
  ["approved", MAX_ANSWER_LIFE_MS, undefined],
  ["rejected", MAX_ANSWER_LIFE_MS, undefined],
  ["approved", 10 * MINUTE, "10min"],
])("a request stays %s for %i ms with expires: %s, and then a repeat asks anew", async ([status, lifeMs, expires]) => {
  const { questions } = await startConfirmer({ expires });
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const asked = await questions.ask(refundBy("ci"));
  await questions.update(asked, (each) => ({ ...each, status, expiresAt: questions.answerExpiry() }));
  vi.setSystemTime(Date.now() + lifeMs - 1);
  expect((await questions.ask(refundBy("ci"))).status).toBe(status);
  vi.setSystemTime(Date.now() + 1);
  expect((await questions.ask(refundBy("ci"))).status).toBe("pending");
});
