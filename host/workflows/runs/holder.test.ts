import { expect, test, vi } from "vitest";
import { Holder } from "./holder.ts";

const latest = vi.hoisted(() => ({}));

// Real runs in such numbers would take minutes, so these stand-ins do nothing and store nothing.
vi.mock("./journal.ts", () => ({
  Journal: class {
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
    obey() {}
    summarize() {}
  },
}));
vi.mock("./state.ts", async (original) => ({ ...(await original()), laneOf: () => "lane" }));

test("a host holds 200,000 open runs, and has room again when one ends", async () => {
  const state = { list: async () => [], put() {}, delete() {} };
  const holder = new Holder({ state }, "h", { load() {}, isDraining: () => false }, {});
  Object.assign(holder.lanes, { holds: () => true, confirm: () => true });
  holder.gained("lane");
  const start = (run) => holder.obey({ do: "start", run, inputs: {}, trigger: {} });
  // A signal has the host read a stored run, which is quicker than starting one.
  for (let at = 1; at < 200_000; at++) await holder.obey({ do: "signal", run: `${at}` });

  await start("last new");
  await expect(start("another new")).rejects.toMatchObject({ code: "overloaded" });
  latest.watcher.finished();
  await new Promise(setImmediate);
  await start("another new");
});
