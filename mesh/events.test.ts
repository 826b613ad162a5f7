import { expect, test } from "vitest";
import { Documents } from "../proto/config/documents.ts";
import { approvalRequested } from "../proto/events.ts";
import { PcxError } from "../proto/failure.ts";
import { startEmbeddedMesh } from "../testkit/mesh.ts";
import { EventQueue, QUEUED, TENTATIVE } from "./events.ts";

const asked = (workspace) =>
  approvalRequested({ id: "a", workspace, kind: "call", subject: "s", askedBy: [], askedAt: "2027-01-31T09:00:00Z" });

test("an event is noted before its fact, queued after it, and dropped only if the fact was surely not stored", async () => {
  const { state } = await startEmbeddedMesh();
  const notify = { value: { rules: [{ on: ["approval.requested"] }] } };
  const documents = new Documents({ get: (key) => (key === "notify/heard" ? notify : undefined), entries: () => [] });
  const events = new EventQueue(state, documents);
  const count = async (prefix) => (await state.list("events", { prefix, limit: 10 })).length;
  const counts = async () => ({ tentative: await count(TENTATIVE), queued: await count(QUEUED) });
  const failAs = (code) => events.publishAround(asked("heard"), () => Promise.reject(new PcxError(code, code)));

  expect(await events.publishAround(asked("unheard"), counts)).toEqual({ tentative: 0, queued: 0 });
  await expect(failAs("conflict")).rejects.toThrow("conflict");
  expect(await counts()).toEqual({ tentative: 0, queued: 0 });
  expect(await events.publishAround(asked("heard"), counts)).toEqual({ tentative: 1, queued: 0 });
  expect(await counts()).toEqual({ tentative: 0, queued: 1 });
  await expect(failAs("outcome_unknown")).rejects.toThrow("outcome_unknown");
  expect(await counts()).toEqual({ tentative: 1, queued: 1 });
});
