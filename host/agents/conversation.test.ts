import { expect, onTestFinished, test, vi } from "vitest";
import { having, resultsOf, startScripted, transcriptOf } from "../../testkit/agents.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { startEmbeddedMesh } from "../../testkit/mesh.ts";
import { refusal } from "../../testkit/workflows.ts";
import { Conversation, type Head, statusOf } from "./conversation.ts";
import { ConversationStore } from "./records.ts";

const place = { workspace: "default", agent: "a", conversation: "c" };
const initiator = { startedBy: "ci", author: "ci" };

test("a lost host's conversation is taken over once its lease ends, and an unused one is deleted", async () => {
  const records = new ConversationStore((await startEmbeddedMesh()).state);
  const open = (): Conversation => new Conversation(records, place);
  const [lost, next] = [open(), open()];
  const message = { role: "user", content: "hi" };
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const pass = (seconds: number): unknown => vi.setSystemTime(Date.now() + seconds * 1000);

  await lost.claim(initiator);
  await lost.add({ role: "user", text: "hi", message });
  pass(20);
  await lost.hold();
  pass(20);
  await expect(next.claim(initiator)).rejects.toMatchObject({ code: "conflict" });
  pass(20);
  expect(statusOf((await next.head()) as Head)).toBe("outcome_unknown");
  await next.claim(initiator);
  expect(await next.load()).toMatchObject([{ message }]);
  await expect(lost.hold()).rejects.toMatchObject({ code: "conflict" });
  await lost.release();

  await open().deleteIfUnusedSince(Date.now() + 1);
  await next.release();
  await open().deleteIfUnusedSince(Date.now());
  expect(await next.entries(0)).toHaveLength(1);
  await open().deleteIfUnusedSince(Date.now() + 1);
  expect([await next.head(), await next.entries(0)]).toEqual([undefined, []]);
});

test("in a mesh, another host answers a turn's question, stops it, and goes on with its conversation", async () => {
  const { connection } = await startScripted();
  const agents = { a: { model: "script/obedient", tools: ["memory.put"], confirm: ["*"] } };
  const fleet = await startFleet();
  const first = await fleet.host({ config: { connections: { script: connection }, agents } });
  const here = first.owner;
  const [{ owner: there }] = await Promise.all([fleet.host(), fleet.gateway()]);
  await expect.poll(() => resultsOf(here, "a", [])).toEqual([]);
  const put = (key: string) => ["memory_put", { key, value: 1 }] as const;
  const waiting = async (key: string): Promise<string> => {
    await expect
      .poll(() => there.approvals.list({}))
      .toMatchObject([{ asks: [{ text: expect.stringContaining(key) }] }]);
    return (await there.approvals.list({}))[0]?.id as string;
  };

  const name = { agent: "a", conversation: "c" };
  const turn = resultsOf(here, "a", [put("first"), put("second")], name).catch((error: unknown) => error);
  await there.approvals.approve(await waiting("first"));
  await waiting("second");
  await there.tools.call("agent.stop", name);
  expect(await turn).toMatchObject(refusal("cancelled", "stopped"));
  expect(await resultsOf(there, "a", [], name)).toEqual([]);
  const { entries } = await transcriptOf(here, "a", "c");
  expect(entries.filter(({ role }) => role === "tool").map(({ text }) => text)).toEqual(
    having("revision", "outcome_unknown"),
  );

  // A yes is not taken for a host that is frozen, and the question closes once that host is gone.
  await here.agents.start("a", { message: JSON.stringify([put("third")]) });
  const orphan = await waiting("third");
  first.child.kill("SIGSTOP");
  await expect(there.approvals.approve(orphan)).rejects.toMatchObject(refusal("unavailable", "does not answer"));
  await first.stop("SIGKILL");
  await expect.poll(() => there.approvals.list({})).toEqual([]);
  await expect(there.approvals.approve(orphan)).rejects.toMatchObject(refusal("conflict", "ended with its turn"));
});
