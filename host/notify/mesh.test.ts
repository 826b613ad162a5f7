import { expect, test } from "vitest";
import { CHAT_PATH, startChat } from "../../testkit/chat.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { install, request, runToEnd } from "../../testkit/workflows.ts";

const PATIENCE = { timeout: 60_000, interval: 100 };
const RUNS = 30;

test("a flood of failures outlasts an outage of the chat and the death of the host that held it, and starts each run once", async () => {
  const [chat, fleet] = await Promise.all([startChat(), startFleet({ kind: "secured" })]);
  const down = await startUpstream((_, response) => response.writeHead(503).end());
  const connections = { chat: chat.connection, api: { ...down.connection, breaker: { failures: 1 } } };
  const notify = [{ on: ["run.failed", "connection.failing"], connection: "chat", path: CHAT_PATH }];
  const first = await fleet.host({ config: { workspaces: { default: { connections, notify } } } });
  const [second] = await Promise.all([fleet.host(), fleet.gateway()]);
  await install(first.owner, { name: "fails", steps: { a: request("GET", "/") } });
  await install(first.owner, { name: "after", on: { event: "run.failed" }, steps: { a: { value: 1 } } });

  chat.status = 503;
  const fail = async () => (await runToEnd(first.owner, "fails")).id;
  const failed = [await fail()];
  const warned = async () =>
    (await second.owner.status()).processes.filter(({ warnings }) => `${warnings}`.includes("notices on"));
  await expect.poll(warned, PATIENCE).toMatchObject([{ pid: first.child.pid }]);
  failed.push(...(await Promise.all(Array.from({ length: RUNS - 1 }, fail))));
  await first.stop("SIGKILL");
  await expect.poll(() => second.owner.notify.list(), PATIENCE).toMatchObject([{ waiting: RUNS + 1 }]);

  chat.status = 200;
  const told = () => [...new Set(chat.heard("run.failed").map(({ id }) => id))].sort();
  await expect.poll(told, PATIENCE).toEqual(failed.sort());
  expect(chat.notices).toMatchObject([{ event: "summary", counts: { "run.failed": RUNS, "connection.failing": 1 } }]);
  const started = async () => (await second.owner.runs.list({ workflow: "after", status: "succeeded" })).items;
  await expect.poll(started, PATIENCE).toHaveLength(RUNS);
});
