import { createHash, randomBytes, randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { PcxError } from "../proto/failure.ts";
import { DAY, KiB, MiB } from "../proto/units.ts";
import { commit, startEmbeddedMesh } from "../testkit/mesh.ts";
import { joinNats, OLD_NATS, startNats } from "../testkit/nats.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { RequestChannel } from "./embedded/ipc-requests.ts";
import { createRequests } from "./embedded/requests.ts";
import { BUCKETS, MAX_BATCH_BYTES, MAX_BROADCAST_BYTES, MAX_REQUEST_BYTES, MAX_STATE_VALUE_BYTES } from "./mesh.ts";

/** Two hosts on one store, of which the second serves the first as a gateway worker would. */
async function embedded() {
  const folder = scratchFolder();
  const wire = new EventEmitter();
  const requests = { a: createRequests((to, request) => toGateway.forward(to, request)), b: createRequests() };
  const carry = (receiver) => (frame) => setImmediate(() => receiver().receive(frame));
  const toGateway = new RequestChannel(
    requests.a,
    carry(() => toHost),
  );
  const toHost = new RequestChannel(
    requests.b,
    carry(() => toGateway),
  );
  const link = (from, to) => ({
    send: (message) => wire.emit(to, JSON.parse(JSON.stringify(message))),
    onMessage(listener) {
      wire.on(from, listener);
      return () => wire.off(from, listener);
    },
    requests: requests[from],
  });
  const mesh = await startEmbeddedMesh({ folder, name: "host-1", link: link("a", "b") });
  const other = await startEmbeddedMesh({ folder, name: "host.2 é", link: link("b", "a") });
  return { mesh, other, gateway: other };
}

const onNats = (setup) => async () => {
  const nats = await startNats(setup);
  const [mesh, other] = await Promise.all([joinNats(nats, "host"), joinNats(nats, "host", "host.2 é")]);
  return { mesh, other, gateway: await joinNats(nats, "gateway") };
};

const stores = [
  ["embedded", embedded, 15],
  [`one NATS server, ${OLD_NATS ? "2.9" : "current"}`, onNats({ program: OLD_NATS }), 10],
  ["a NATS cluster as deployed", onNats({ kind: "secured" }), 4],
];

const bytes = (text) => Buffer.from(text);
const text = (body) => Buffer.from(body).toString();
const draft = (reason, changes = []) => ({ at: 1, author: "test", reason, changes });
const batch = (source, sequence, blocks = bytes(`{"n":${sequence}}\n`)) => {
  return { source, sequence, at: Date.now(), count: 1, dropped: sequence % 3, blocks };
};
const failsAs = (promise, code) => expect(promise).rejects.toMatchObject({ code });
const codeOf = (promise) =>
  promise.then(
    () => "done",
    (error) => error.code,
  );
const oldest = (mesh, log) => mesh.logs.read(log, { order: "oldest", after: 0, limit: 1000 });
const GATEWAY = { tier: "gateway" };
const PATIENT = { timeoutMs: 30_000 };

describe.for(stores)("%s", ([, open, numRuns]) => {
  const it = (name, body) => test(name, async () => body(await open()));

  it("commits read back in order, page by page, and only at the head can one be added", async ({ mesh, other }) => {
    expect(await other.storeId()).toBe(await mesh.storeId());
    expect([await mesh.config.head(), await mesh.config.read(0, 10)]).toEqual([0, []]);
    const log = [];
    const entry = fc.option(fc.record({ value: fc.oneof(fc.string({ unit: "binary" }), fc.array(fc.nat())) }));
    const change = fc.record({ key: fc.string({ unit: "binary" }), before: entry, after: entry });
    const step = fc.tuple(fc.constantFrom(mesh, other), fc.array(change), fc.constantFrom(0, 0, 0, -1, 1));
    const property = fc.asyncProperty(fc.array(step), fc.nat(), fc.nat(20), async (steps, from, more) => {
      for (const [writer, changes, offset] of steps) {
        const appended = writer.config.append(draft("why", changes), log.length + offset);
        if (offset === 0) log.push(await appended);
        else await failsAs(appended, "conflict");
      }
      const after = from % (log.length + 2);
      expect(await other.config.head()).toBe(log.length);
      expect(await other.config.read(after, more + 1)).toEqual(log.slice(after, after + more + 1));
    });
    await fc.assert(property, { numRuns });
    expect(log.map(({ sequence }) => sequence)).toEqual(log.map((_, index) => index + 1));
  });

  it("of racing commits exactly one wins, small or large, and the others hear of it", async ({ mesh, other }) => {
    let hints = 0;
    other.config.onAppend(() => hints++);
    for (const [head, size] of [10, 3 * MiB].entries()) {
      const reason = "x".repeat(size);
      const outcomes = [mesh, other, mesh, other].map((writer) => codeOf(writer.config.append(draft(reason), head)));
      expect((await Promise.all(outcomes)).sort()).toEqual(["conflict", "conflict", "conflict", "done"]);
      expect((await other.config.read(head, 5)).map((found) => found.reason === reason)).toEqual([true]);
    }
    await commit(mesh, {});
    await expect.poll(() => hints).toBeGreaterThan(0);
    await failsAs(mesh.config.append(draft("x".repeat(64 * MiB)), 3), "too_large");
  });

  it("the newest snapshot is kept", async ({ mesh, other, gateway }) => {
    expect(await gateway.config.loadSnapshot()).toBeUndefined();
    const snapshot = (sequence) => ({ sequence, entries: [["k", { value: `${sequence}`.repeat(MiB) }]] });
    for (const sequence of [3, 7, 5]) await mesh.config.saveSnapshot(snapshot(sequence));
    expect(await gateway.config.loadSnapshot()).toEqual(snapshot(7));
    await Promise.all([mesh, other].map((host) => host.config.saveSnapshot(snapshot(9))));
    expect(await gateway.config.loadSnapshot()).toEqual(snapshot(9));
  });

  it("state behaves as a sorted map with revisions, whatever the keys", async ({ mesh, other }) => {
    const part = fc.constantFrom("a", "A", "a b", "", "*", ">", "a.b", "\0", "\n", "\uffff", "😀");
    const path = fc.array(part, { minLength: 1, maxLength: 2 }).map((parts) => parts.join("/"));
    const step = fc.record({
      store: fc.constantFrom(mesh.state, other.state),
      path,
      value: fc.option(fc.uint8Array(), { freq: 3 }),
      condition: fc.constantFrom("none", "current", "absent", "stale"),
    });
    const steps = fc.array(step, { minLength: 10, maxLength: 30 });
    const property = fc.asyncProperty(steps, part, path, fc.nat(6), async (steps, folder, after, more) => {
      const root = `${randomUUID()}/`;
      const model = new Map();
      const highest = new Map();
      for (const { store, path, value, condition } of steps) {
        const key = root + path;
        const current = model.get(key)?.revision ?? 0;
        const ifRevision = { none: undefined, current, absent: 0, stale: current + 1 }[condition];
        const written = value ? store.put("memory", key, value, ifRevision) : store.delete("memory", key, ifRevision);
        if (ifRevision !== undefined && ifRevision !== current) await failsAs(written, "conflict");
        else if (!value) model.delete(key, await written);
        else {
          const revision = await written;
          expect(revision).toBeGreaterThan(highest.get(key) ?? 0);
          highest.set(key, revision);
          model.set(key, { key, value: Buffer.from(value), revision });
        }
        expect(await mesh.state.get("memory", key)).toEqual(model.get(key));
      }
      const sorted = [...model.values()].sort((a, b) => bytes(a.key).compare(bytes(b.key)));
      const list = (page) => other.state.list("memory", page);
      expect(await list({ prefix: `${root}${folder}/`, limit: 100 })).toEqual(
        sorted.filter(({ key }) => key.startsWith(`${root}${folder}/`)),
      );
      expect(await list({ prefix: root, after: root + after, limit: more + 1 })).toEqual(
        sorted.filter(({ key }) => bytes(key).compare(bytes(root + after)) > 0).slice(0, more + 1),
      );
    });
    await fc.assert(property, { numRuns });
    expect(await mesh.state.list("secrets", { limit: 10 })).toEqual([]);
  });

  it("state takes keys and values up to its limits, and loses no racing update", async ({ mesh, other }) => {
    const largest = randomBytes(MAX_STATE_VALUE_BYTES);
    const keys = ["/".repeat(1024), "é".repeat(512)];
    for (const key of keys) await mesh.state.put("secrets", key, largest, 0);
    const listed = await other.state.list("secrets", { limit: 5 });
    expect(listed.map(({ key, value }) => [key, largest.equals(value)])).toEqual(keys.map((key) => [key, true]));
    await failsAs(mesh.state.put("memory", "k", Buffer.alloc(MAX_STATE_VALUE_BYTES + 1)), "too_large");
    await failsAs(mesh.state.get("memory", "é".repeat(513)), "too_large");
    for (const key of ["", "\ud800"]) await failsAs(mesh.state.put("memory", key, bytes("")), "invalid");
    await failsAs(mesh.state.list("memory", { prefix: "half", limit: 1 }), "invalid");

    const increment = async ({ state }) => {
      const { value = "0", revision = 0 } = (await state.get("memory", "count")) ?? {};
      const outcome = await codeOf(state.put("memory", "count", bytes(`${Number(text(value)) + 1}`), revision));
      if (outcome === "conflict") await increment({ state });
    };
    await Promise.all(Array.from({ length: 12 }, (_, index) => increment(index % 2 ? mesh : other)));
    expect(text((await mesh.state.get("memory", "count")).value)).toBe("12");
  });

  it("state clears the keys under a prefix, and no others", async ({ mesh, other }) => {
    for (const key of ["a", "a/b", "a/b/c", "ab/c"]) await mesh.state.put("runs", key, bytes(key));
    await failsAs(mesh.state.clear("runs", "a"), "invalid");
    await mesh.state.clear("runs", "a/");
    expect((await other.state.list("runs", { limit: 5 })).map(({ key }) => key)).toEqual(["a", "ab/c"]);
  });

  it("a log holds each batch once, however it is repeated, and pages both ways", async ({ mesh, other, gateway }) => {
    const expected = [];
    const step = fc.tuple(fc.constantFrom(gateway, other), fc.constantFrom("a", "a.b *"), fc.nat(8));
    const property = fc.asyncProperty(fc.array(step), fc.nat(5), async (steps, more) => {
      const run = randomUUID();
      const last = new Map();
      for (const [writer, name, sequence] of steps) {
        const sent = batch(`${run}${name}`, sequence + 1);
        await Promise.all([writer.logs.append("calls", sent), mesh.logs.append("calls", sent)]);
        if (sequence < (last.get(name) ?? 0)) continue;
        last.set(name, sequence + 1);
        expected.push({ ...sent, position: expect.any(Number) });
      }
      const all = await oldest(mesh, "calls");
      expect(all).toEqual(expected);
      const middle = all.length >> 1;
      const at = all[middle]?.position ?? 0;
      const read = (page) => other.logs.read("calls", { ...page, limit: more + 1 });
      expect(await read({ order: "oldest", after: at })).toEqual(all.slice(middle + 1, middle + more + 2));
      expect(await read({ order: "newest", before: at })).toEqual(
        all
          .slice(0, middle)
          .reverse()
          .slice(0, more + 1),
      );
      expect(await read({ order: "newest" })).toEqual(all.toReversed().slice(0, more + 1));
    });
    await fc.assert(property, { numRuns });
    expect(await oldest(mesh, "traffic")).toEqual([]);
    await failsAs(mesh.logs.append("calls", batch("big", 1, Buffer.alloc(MAX_BATCH_BYTES + 1))), "too_large");
  });

  it("a log drops its oldest batches by size and by age, and still knows them as repeats", async ({ mesh }) => {
    const sequences = async (log) => (await oldest(mesh, log)).map(({ sequence }) => sequence);
    expect(await mesh.logs.span("traffic")).toEqual({ first: 1, last: 0 });
    await mesh.logs.retain("traffic", { maxAgeMs: DAY, maxBytes: 2 * MiB });
    await mesh.logs.retain("refusals", { maxAgeMs: 1000, maxBytes: Infinity });
    for (let n = 1; n <= 6; n++) await mesh.logs.append("traffic", batch("s", n, Buffer.alloc(MAX_BATCH_BYTES)));
    await mesh.logs.append("refusals", batch("s", 1));
    await expect.poll(() => sequences("traffic")).toEqual([4, 5, 6]);
    await expect.poll(() => sequences("refusals")).toEqual([]);
    expect(await mesh.logs.span("traffic")).toEqual({ first: 4, last: 6 });
    expect(await mesh.logs.span("refusals")).toEqual({ first: 2, last: 1 });

    await mesh.logs.retain("refusals", { maxAgeMs: Infinity, maxBytes: MiB });
    for (const sequence of [1, 2]) await mesh.logs.append("refusals", batch("s", sequence));
    expect(await sequences("refusals")).toEqual([2]);
  });

  it("blobs are found by their hash until deleted", async ({ mesh, other }) => {
    const blobs = [0, 1, 512 * KiB, 512 * KiB + 1, 5 * MiB].map((size) => randomBytes(size));
    const hashes = blobs.map((blob) => createHash("sha256").update(blob).digest("hex"));
    for (const [index, blob] of blobs.entries()) {
      expect(await Promise.all([mesh.blobs.put(blob), other.blobs.put(blob)])).toEqual([hashes[index], hashes[index]]);
      expect(blob.equals(await other.blobs.get(hashes[index]))).toBe(true);
    }
    const gone = hashes.pop();
    for (const hash of [gone, gone, "*", ">"]) await mesh.blobs.delete(hash);
    for (const hash of [gone, "*", ""]) expect(await other.blobs.get(hash)).toBeUndefined();
    expect(await other.blobs.list()).toEqual(hashes.sort());
  });

  it("another store can be copied in whole, with its times and authors", async ({ mesh, other }) => {
    const source = await startEmbeddedMesh();
    for (const head of [0, 1]) await source.config.append({ ...draft("why"), at: 7 + head, author: `a${head}` }, head);
    for (const bucket of BUCKETS) for (const key of ["a/b", "c"]) await source.state.put(bucket, key, bytes(bucket));
    await source.blobs.put(bytes("package"));
    const contents = async ({ config, state, blobs }) => ({
      commits: await config.read(0, 10),
      buckets: await Promise.all(
        BUCKETS.map(async (name) => [name, (await state.list(name, { limit: 10 })).map((one) => [one.key, one.value])]),
      ),
      blobs: await Promise.all((await blobs.list()).map((hash) => blobs.get(hash))),
    });

    const saved = await contents(source);
    for (const blob of saved.blobs) await mesh.blobs.put(blob);
    for (const [name, pairs] of saved.buckets) for (const pair of pairs) await mesh.state.put(name, ...pair);
    for (const old of saved.commits) await mesh.config.append(old, old.sequence - 1);
    expect(await contents(other)).toEqual(saved);
    expect(saved).toMatchObject({ commits: [{ at: 7, author: "a0" }, { at: 8 }], blobs: [bytes("package")] });
  });

  it("a request reaches one server of its address, and carries failures back", async ({ mesh, gateway }) => {
    const send = (to, body) => mesh.requests.send(to, bytes(body), PATIENT).then(text);
    await failsAs(send(GATEWAY, "early"), "unavailable");
    let served = 0;
    const echo = async ({ body }) => {
      served++;
      if (text(body) === "deny") throw new PcxError("denied", "not yours");
      if (text(body) === "bug") throw new TypeError("oops");
      return body;
    };
    await gateway.requests.serve(GATEWAY, echo);
    await gateway.requests.serve(GATEWAY, echo);
    await gateway.requests.serve({ tier: "gateway", name: "g.1" }, async () => bytes("named"));
    await expect.poll(() => send({ tier: "gateway", name: "g.1" }, "")).toBe("named");

    const bodies = ["", ...Array.from({ length: 499 }, (_, index) => `\n${index}`)];
    expect(await Promise.all(bodies.map((body) => send(GATEWAY, body)))).toEqual(bodies);
    expect(served).toBe(500);
    await failsAs(send({ tier: "gateway", name: "g.2" }, ""), "unavailable");
    await expect(send(GATEWAY, "deny")).rejects.toMatchObject({ code: "denied", message: "not yours" });
    await failsAs(send(GATEWAY, "bug"), "internal");
  });

  it("large bodies cross in requests, replies and callbacks, up to the limit", async ({ mesh, gateway }) => {
    const tooMuch = Buffer.alloc(MAX_REQUEST_BYTES + 1);
    await gateway.requests.serve(GATEWAY, async ({ body, callback }) => (body.length ? callback(body) : tooMuch));
    const send = (body) => mesh.requests.send(GATEWAY, body, { ...PATIENT, onCallback: async (asked) => asked });
    await expect.poll(() => codeOf(send(bytes("ready?")))).toBe("done");
    for (const body of [256 * KiB, 256 * KiB + 1, 17 * MiB].map((size) => randomBytes(size))) {
      expect(body.equals(await send(body))).toBe(true);
    }
    await failsAs(send(tooMuch), "too_large");
    await failsAs(send(bytes("")), "too_large");
  });

  it("a deadline or a cancel ends a request, its handler and its callbacks", async ({ mesh, gateway }) => {
    const events = new EventEmitter();
    const stop = await gateway.requests.serve(GATEWAY, async (request) => {
      if (request.body.length === 0) return request.body;
      events.emit("request", request);
      await once(request.signal, "abort");
      return bytes("too late");
    });
    const begin = async (options) => {
      const arrived = once(events, "request");
      const outcome = codeOf(mesh.requests.send(GATEWAY, bytes("wait"), { ...PATIENT, ...options }));
      return [outcome, ...(await arrived)];
    };
    await expect.poll(() => codeOf(mesh.requests.send(GATEWAY, bytes(""), PATIENT))).toBe("done");

    const [late, slow] = await begin({ timeoutMs: 1000 });
    expect(Math.abs(slow.deadline - Date.now() - 500)).toBeLessThanOrEqual(500);
    await failsAs(slow.callback(bytes("")), "invalid");
    expect(await late).toBe("timeout");
    await expect.poll(() => slow.signal.reason?.code).toBe("timeout");

    const quitter = new AbortController();
    const [quit, unheard] = await begin({ signal: quitter.signal });
    quitter.abort();
    expect(await quit).toBe("cancelled");
    await expect.poll(() => unheard.signal.aborted, { timeout: 3000 }).toBe(true);

    const sender = new AbortController();
    const asked = [];
    const onCallback = (_, signal) => new Promise(() => asked.push(signal));
    const [outcome, request] = await begin({ signal: sender.signal, onCallback });
    stop();
    await expect.poll(() => codeOf(mesh.requests.send(GATEWAY, bytes(""), PATIENT))).toBe("unavailable");
    const withdrawn = new AbortController();
    const callbacks = [withdrawn.signal, undefined].map((signal) => codeOf(request.callback(bytes(""), signal)));
    await expect.poll(() => asked.length).toBe(2);
    withdrawn.abort();
    await expect.poll(() => asked.map(({ aborted }) => aborted)).toEqual([true, false]);
    sender.abort();
    expect(await Promise.all([outcome, ...callbacks])).toEqual(["cancelled", "cancelled", "cancelled"]);
    await expect.poll(() => [request.signal.aborted, asked[1].aborted]).toEqual([true, true]);
    await failsAs(request.callback(bytes("")), "cancelled");
  });

  it("a request whose handler's process closes has an unknown outcome", async ({ mesh, gateway }) => {
    await gateway.requests.serve(GATEWAY, () => new Promise(() => void setImmediate(() => gateway.close())));
    await expect.poll(() => codeOf(mesh.requests.send(GATEWAY, bytes(""), PATIENT))).toBe("outcome_unknown");
    await expect.poll(() => codeOf(gateway.config.head())).toBe("unavailable");
  });

  it("a broadcast reaches each listener of its topic, the sender's too, with the sender's name", async (peers) => {
    const { mesh, other } = peers;
    const heard = new Set();
    const listen = (name, { broadcast }, topic) =>
      broadcast.subscribe(topic, (body, sender) => heard.add(`${name}: ${text(body)} from ${sender}`));
    listen("first", mesh, "presence");
    listen("second", other, "presence");
    listen("elsewhere", mesh, "shares");
    listen("stopped", mesh, "presence")();
    const announce = () => {
      other.broadcast.publish("presence", bytes("hello"));
      return heard.size;
    };
    await expect.poll(announce).toBe(2);
    expect([...heard].sort()).toEqual(["first: hello from host.2 é", "second: hello from host.2 é"]);
    expect(() => mesh.broadcast.publish("shares", Buffer.alloc(MAX_BROADCAST_BYTES + 1))).toThrow(/limit/);
  });
});
