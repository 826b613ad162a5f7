import { expect, test, vi } from "vitest";
import { Scheduler } from "./scheduler.ts";

const latest = vi.hoisted(() => ({}));

// Real runs in such numbers would take minutes, so these stand-ins do nothing and store nothing.
vi.mock("./journal.ts", () => ({
  Journal: class {
    bytes = 0;
    values = { keep() {} };
    constructor(_, id) {
      this.id = id;
      this.state = { head: { id, dry: true } };
    }
    catchUp() {
      return !this.id.endsWith("new");
    }
    record() {}
    flush() {}
    close() {}
  },
}));
vi.mock("./execution.ts", () => ({
  Execution: class {
    status = "waiting";
    constructor(journal, _version, _deps, listener) {
      this.journal = journal;
      latest.listener = listener;
    }
    start() {}
    stop() {}
    execute() {
      latest.obeyed = this;
    }
    summarize() {}
  },
}));
vi.mock("./state.ts", async (original) => ({ ...(await original()), shardOf: () => "shard" }));

function newScheduler() {
  const state = { list: async () => [], put() {}, delete() {} };
  const scheduler = new Scheduler({ state }, "h", { load() {}, isDraining: () => false }, {});
  Object.assign(scheduler.shards, { holds: () => true, confirm: () => true });
  scheduler.gained("shard");
  return scheduler;
}

test("a host holds 200,000 open runs, and has room again when one ends", async () => {
  const scheduler = newScheduler();
  const start = (run) => scheduler.execute({ do: "start", run, inputs: {}, trigger: {} });
  // A signal has the host read a stored run, which is quicker than starting one.
  for (let at = 1; at < 200_000; at++) await scheduler.execute({ do: "signal", run: `${at}` });

  const together = await Promise.allSettled([start("last new"), start("rival new")]);
  expect(together).toMatchObject([{ status: "fulfilled" }, { reason: { code: "overloaded" } }]);
  await expect(start("another new")).rejects.toMatchObject({ code: "overloaded" });
  latest.listener.finished();
  await new Promise(setImmediate);
  await start("another new");
});

test("64 MB of waiting runs are kept, at 8 KB or more each, and one that was put away is read again", async () => {
  const scheduler = newScheduler();
  const signal = (number) => scheduler.execute({ do: "signal", run: `${number}` }).then(() => latest.obeyed);
  const executions = [];
  for (let number = 0; number <= 8192; number++) {
    executions.push(await signal(number));
    latest.listener.idle();
  }
  expect(await signal(1)).toBe(executions[1]);
  expect(await signal(0)).not.toBe(executions[0]);
  expect(latest.obeyed.journal.id).toBe("0");
});
