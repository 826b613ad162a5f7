import { expect, test, vi } from "vitest";
import { Holder } from "./scheduler.ts";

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
    constructor(journal, _version, _world, watcher) {
      this.journal = journal;
      latest.watcher = watcher;
    }
    start() {}
    stop() {}
    obey() {
      latest.obeyed = this;
    }
    summarize() {}
  },
}));
vi.mock("./state.ts", async (original) => ({ ...(await original()), laneOf: () => "lane" }));

function newHolder() {
  const state = { list: async () => [], put() {}, delete() {} };
  const holder = new Holder({ state }, "h", { load() {}, isDraining: () => false }, {});
  Object.assign(holder.lanes, { holds: () => true, confirm: () => true });
  holder.gained("lane");
  return holder;
}

test("a host holds 200,000 open runs, and has room again when one ends", async () => {
  const holder = newHolder();
  const start = (run) => holder.obey({ do: "start", run, inputs: {}, trigger: {} });
  // A signal has the host read a stored run, which is quicker than starting one.
  for (let at = 1; at < 200_000; at++) await holder.obey({ do: "signal", run: `${at}` });

  const together = await Promise.allSettled([start("last new"), start("rival new")]);
  expect(together).toMatchObject([{ status: "fulfilled" }, { reason: { code: "overloaded" } }]);
  await expect(start("another new")).rejects.toMatchObject({ code: "overloaded" });
  latest.watcher.finished();
  await new Promise(setImmediate);
  await start("another new");
});

test("64 MB of waiting runs are kept, at 8 KB or more each, and one that was put away is read again", async () => {
  const holder = newHolder();
  const signal = (number) => holder.obey({ do: "signal", run: `${number}` }).then(() => latest.obeyed);
  const executions = [];
  for (let number = 0; number <= 8192; number++) {
    executions.push(await signal(number));
    latest.watcher.idle();
  }
  expect(await signal(1)).toBe(executions[1]);
  expect(await signal(0)).not.toBe(executions[0]);
  expect(latest.obeyed.journal.id).toBe("0");
});
