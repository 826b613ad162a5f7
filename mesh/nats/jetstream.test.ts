// Answers that a server gives only in rare moments, put in place of a real server's.
import { connect } from "nats";
import { expect, onTestFinished, test } from "vitest";
import { commit } from "../../testkit/mesh.ts";
import { joinNats, startNats } from "../../testkit/nats.ts";
import { createConfigLog } from "./config-log.ts";
import { JetStream } from "./jetstream.ts";
import { BLOBS } from "./subjects.ts";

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
  return new JetStream({ client: () => ({ request, info }) });
}

test("a change that the server fails to read is never passed over", async () => {
  const nats = await startNats();
  const mesh = await joinNats(nats, "host");
  for (const key of ["a", "b", "c"]) await commit(mesh, { [key]: 1 });
  let unreadable = 2;
  const log = createConfigLog(
    await throughEditor(nats, (asked) => asked === `{"seq":${unreadable}}` && failure(10037)),
  );

  await expect(log.read(0, 10)).rejects.toMatchObject({
    code: "unavailable",
    message: expect.stringContaining("change 2"),
  });
  unreadable = 0;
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

  expect(await new JetStream({ client: () => ({ request }) }).subjects(BLOBS, ">")).toHaveLength(25);
});
