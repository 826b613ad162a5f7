import { expect, onTestFinished, test, vi } from "vitest";
import { BETWEEN_EARLY_LOOKS_MS, MAX_EARLY_WAIT_MS, QUIET_AFTER_FAILURE_MS, SecretSource } from "./secret-source.ts";

/** Gateways that share a store and a manager. Each can be given a fetch of its own. */
function fleetOf(count: number) {
  const manager = { key: "old", reads: 0 };
  let stored = { kept: {}, revision: 0 };
  const put = (kept) => (stored = { kept, revision: stored.revision + 1 });
  const store = {
    read: async () => stored,
    write: async (_, kept, revision) => revision === stored.revision && Boolean(put(kept)),
    replace: async (_, kept, isReplaceable) => void (isReplaceable(stored.kept) && put(kept)),
  };
  const fetch = async () => {
    manager.reads++;
    return [manager.key];
  };
  const gateways = Array.from({ length: count }, () => {
    const deps = { store, fetch, terms: () => "", refreshMs: () => 3_600_000, onLooked() {} };
    const source = new SecretSource("key", deps);
    onTestFinished(() => void source.close());
    return { deps, source };
  });
  return { manager, gateways };
}

async function rotated() {
  const { manager, gateways } = fleetOf(2);
  for (const { source } of gateways) await source.look();
  manager.key = "new";
  return { manager, sick: gateways[0], well: gateways[1].source };
}

test("refusals get the new key with one fetch, though a gateway died with the lease", async () => {
  const { manager, sick, well } = await rotated();
  await new Promise((leased) => {
    sick.deps.fetch = () => new Promise(leased);
    void sick.source.fetchNow();
  });
  await Promise.all([1, 2, 3].map(() => well.lookEarly(["old"]).then(() => expect(well.holds(["new"])).toBe(true))));
  expect(manager.reads).toBe(2);
});

test("a gateway that cannot reach the manager stops asking it, and keeps no other from the new key", async () => {
  const { sick, well } = await rotated();
  sick.deps.fetch = () => Promise.reject(new Error("no route"));
  await sick.source.fetchNow();
  expect(sick.source.mayReplace(["old"])).toBe(false);
  await well.lookEarly(["old"]);
  expect(well.holds(["new"])).toBe(true);
});

test("a write of the old key that the store answers late does not bring that key back", async () => {
  const { manager, gateways } = fleetOf(1);
  const [{ deps, source }] = gateways;
  const { replace } = deps.store;
  const answer = await new Promise((writing) => {
    deps.store.replace = (...args) => new Promise((resolve) => writing(() => resolve(replace(...args))));
    void source.look();
  });
  manager.key = "new";
  await source.lookEarly(["old"]);
  expect(source.holds(["new"])).toBe(true);

  // The next look reads what that write stored.
  const held = [];
  deps.store.replace = replace;
  deps.fetch = async () => held.push(...source.fetched.values) && ["new"];
  answer();
  await source.fetchNow();
  expect(held).toEqual(["new"]);
});

test("a stale read, as a replaced NATS leader gives, does not bring an old key back", async () => {
  useFakeClock();
  const { deps, source } = (await rotated()).sick;
  const stale = await deps.store.read();
  vi.setSystemTime(Date.now() + 1);
  await source.fetchNow();

  const held = [];
  const { revision } = await deps.store.read();
  vi.spyOn(deps.store, "read").mockResolvedValueOnce({ ...stale, revision });
  deps.fetch = async () => held.push(...source.fetched.values) && ["new"];
  await source.fetchNow();
  expect(held).toEqual(["new"]);
});

function useFakeClock() {
  vi.useFakeTimers({ toFake: ["Date", "setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
}

test.for([
  [MAX_EARLY_WAIT_MS - 1, "new"],
  [MAX_EARLY_WAIT_MS + 1, "old"],
])("with a manager that takes %i ms, a refusal's wait ends with the %s key", async ([ms, key]) => {
  useFakeClock();
  const { deps, source } = (await rotated()).sick;
  await vi.advanceTimersByTimeAsync(BETWEEN_EARLY_LOOKS_MS);
  deps.fetch = () => new Promise((resolve) => setTimeout(resolve, ms, ["new"]));
  const found = source.lookEarly(["old"]).then(() => source.fetched.values);
  await vi.advanceTimersByTimeAsync(ms);
  expect(await found).toEqual([key]);
});

test("refusals wait for a manager again 5 s after it has failed", async () => {
  useFakeClock();
  const { deps, source } = (await rotated()).sick;
  deps.fetch = () => Promise.reject(new Error("no route"));
  await source.fetchNow();
  vi.setSystemTime(Date.now() + QUIET_AFTER_FAILURE_MS - 1);
  expect(source.mayReplace(["old"])).toBe(false);
  vi.setSystemTime(Date.now() + 1);
  expect(source.mayReplace(["old"])).toBe(true);
});
