// Answers that a server gives only in rare moments, put in place of a real server's.
import { connect } from "nats";
import { expect, onTestFinished, test, vi } from "vitest";
import { batchOf, commit, recordingLog } from "../../testkit/mesh.ts";
import { joinNats, startNats } from "../../testkit/nats.ts";
import { createListeners } from "../listeners.ts";
import { createBlobs } from "./blobs.ts";
import { createConfigLog } from "./config-log.ts";
import { ClusterConnection } from "./connection.ts";
import { JetStream } from "./jetstream.ts";
import { createLogs } from "./logs.ts";
import { parseServer } from "./servers.ts";
import { createState } from "./state.ts";
import { BLOBS, CONFIG } from "./subjects.ts";

const failure = (code) => ({ error: { err_code: code, description: "as the server words it" } });

/** `edit` may give another answer than the server's. */
async function throughEditor(nats, edit, info = {}) {
  const real = await connect({ servers: nats.urls });
  onTestFinished(() => real.close());
  const request = async (subject, data, options) => {
    const answer = await real.request(subject, data, options);
    const edited = edit(Buffer.from(data).toString(), answer.json());
    return edited ? { data: Buffer.from(JSON.stringify(edited)) } : answer;
  };
  return new JetStream({ client: () => ({ request, info }), elections: createListeners() });
}

test("what the server fails to read is not taken for absent, and what is absent is", async () => {
  const nats = await startNats();
  const mesh = await joinNats(nats, "host");
  await commit(mesh, { a: 1 });
  await mesh.state.put("secrets", "a", Buffer.from("sealed"));
  await mesh.logs.append("usage", { source: "a", sequence: 1, at: 0, dropped: 0, ...batchOf([{}]) });
  const hash = await mesh.blobs.put(Buffer.from("blob"));
  let failures = Infinity;
  const jetStream = await throughEditor(nats, (_, { message }) => message && failures-- > 0 && failure(10037));
  const [state, blobs] = [createState(jetStream), createBlobs(jetStream, BLOBS)];
  const reads = [
    () => createConfigLog(jetStream).head(),
    () => state.get("secrets", "a"),
    () => state.list("secrets", { limit: 1 }).then(([first]) => first),
    () =>
      createLogs(jetStream)
        .read("usage", { order: "oldest", after: 0, limit: 1 })
        .then(([first]) => first),
    () => blobs.get(hash),
  ];

  for (const read of reads) await expect(read()).rejects.toThrow("cannot read a message that its stream");
  const absent = [state.get("secrets", "b"), blobs.get("0".repeat(64)), jetStream.get(CONFIG, { seq: 2 })];
  expect(await Promise.all(absent)).toEqual([undefined, undefined, undefined]);
  for (const read of reads) {
    failures = 20;
    expect(await read()).toBeTruthy();
  }
});

test("a change that the server has dropped is never passed over", async () => {
  const nats = await startNats();
  const mesh = await joinNats(nats, "host");
  for (const key of ["a", "b", "c"]) await commit(mesh, { [key]: 1 });
  let dropped = 2;
  const log = createConfigLog(
    await throughEditor(nats, (_, answer) => {
      if (answer.state) return { ...answer, state: { ...answer.state, deleted: [dropped] } };
      return answer.message.seq === dropped && failure(10037);
    }),
  );

  await expect(log.read(0, 10)).rejects.toMatchObject({
    code: "unavailable",
    message: expect.stringContaining("change 2"),
  });
  dropped = 0;
  expect((await log.read(0, 10)).map(({ sequence }) => sequence)).toEqual([1, 2, 3]);
});

test("a write that a cluster's leader failed to store, or was not ready for, is followed up and stored once", async () => {
  const nats = await startNats();
  await joinNats(nats, "host");
  const answers = [failure(10077), failure(10163)];
  const inCluster = await throughEditor(nats, () => answers.shift(), { cluster: "pcx" });
  const write = (jetStream) => jetStream.publish(BLOBS, `${BLOBS.prefix}.a`, Buffer.from("a"));

  expect(await write(inCluster)).toEqual({ stored: true, sequence: 1, repeated: true });
  await expect(write(await throughEditor(nats, () => failure(10077)))).rejects.toMatchObject({ code: "unavailable" });
});

test("a subject that is removed between two pages hides no other", async () => {
  const subjects = Array.from({ length: 25 }, (_, index) => `s${index}`);
  const request = async (_, data) => {
    const { offset } = JSON.parse(data);
    const page = Object.fromEntries(subjects.slice(offset, offset + 10).map((subject) => [subject, 1]));
    const answer = JSON.stringify({ total: subjects.length, state: { subjects: page } });
    subjects.shift();
    return { data: Buffer.from(answer) };
  };

  expect(
    await new JetStream({ client: () => ({ request }), elections: createListeners() }).subjects(BLOBS, ">"),
  ).toHaveLength(25);
});

test("a request that a lost leader swallowed is made again as soon as its stream has another", async () => {
  const nats = await startNats({ kind: "cluster" });
  await joinNats(nats, "host");
  const connection = new ClusterConnection(
    [parseServer(nats.urls[0], {})],
    { role: "host", name: "h" },
    recordingLog().log,
  );
  onTestFinished(() => connection.close());
  const real = await vi.waitFor(() => connection.client(), { timeout: 15_000 });
  // The first has no timeout either, so only the news of the election can end it.
  const request = vi.fn(real.request.bind(real)).mockReturnValueOnce(new Promise(() => {}));
  const describing = new JetStream({ client: () => ({ request }), elections: connection.elections }).info(CONFIG);
  await real.request(`$JS.API.STREAM.LEADER.STEPDOWN.${CONFIG.name}`);
  expect((await describing).config.name).toBe(CONFIG.name);
});
