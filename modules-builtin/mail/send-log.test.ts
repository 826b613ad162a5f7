import { expect, onTestFinished, test, vi } from "vitest";
import { openEmbeddedMesh } from "../../mesh/embedded/open.ts";
import { DAY } from "../../proto/units.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { createMemoryModule } from "../memory/index.ts";
import { SendLog } from "./send-log.ts";

const MAIL = {
  connection: "outbox",
  to: [{ address: "ada@example.com" }],
  cc: [],
  bcc: [],
  attachments: [],
  headers: {},
};

test("records and their keys are kept for 30 days, and then cleared", async () => {
  const mesh = await openEmbeddedMesh({ folder: scratchFolder(), name: "test" });
  onTestFinished(() => mesh.close());
  const memory = await createMemoryModule(mesh.state).inProcess();
  const sender = { kind: "caller", name: "ci" };
  const { signal } = new AbortController();
  const call = (tool, input) => {
    const context = { id: "1", workspace: "default", caller: "ci", sender, deadline: Date.now() + 10_000 };
    return memory.call(
      { tool: tool.slice("memory.".length), input: JSON.parse(JSON.stringify(input)), context },
      { signal },
    );
  };
  const sendLog = new SendLog({ sender, signal, timeLeftMs: 1000, host: { call } });
  const start = Date.parse("2027-03-28T12:00Z");
  vi.useFakeTimers({ now: start, toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());

  const entry = await sendLog.open(MAIL, "key");
  await sendLog.close({ ...entry, sent: { ...entry.sent, status: "sent" } });
  for (let day = 0; day <= 30; day++) {
    vi.setSystemTime(start + day * DAY);
    await sendLog.clear(10);
  }
  expect((await sendLog.list("2027-03-28", {})).mails).toMatchObject([{ id: entry.sent.id }]);
  expect((await sendLog.open(MAIL, "key")).sent.status).toBe("sent");

  vi.setSystemTime(start + 31 * DAY);
  await sendLog.clear(10);
  expect(await mesh.state.list("memory", { limit: 10 })).toEqual([]);
});
