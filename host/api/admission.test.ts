import { once } from "node:events";
import { request } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { KiB, MiB, SECOND } from "../../proto/units.ts";
import { ask } from "../../testkit/http.ts";
import { many, stopClock } from "../../testkit/limits.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { OWNER } from "../core/auth/identity.ts";
import { createStartQueue } from "../workflows/workflows.ts";
import { workflowRoutes } from "./routes/workflows.ts";
import { createServer } from "./server.ts";

async function startApi(routes) {
  const authenticator = { identify: () => OWNER, verifyIfNew() {} };
  const idle = { tokenUse: { note() {} }, whyStale() {}, mcp() {} };
  const api = createServer({ routes, authenticator, ...idle, consoleFolder: scratchFolder() });
  const url = await api.listen({ host: "127.0.0.1", port: 0 });
  onTestFinished(() => api.close());
  /** Resolves once the server has its head. */
  async function post(path, body, headers = {}) {
    const arrived = once(api.server, "request");
    const sent = request(`${url}/api/v1${path}`, { method: "POST", agent: false, headers }).on("error", () => {});
    const status = new Promise((resolve) => sent.on("response", (reply) => resolve(reply.resume().statusCode)));
    sent.end(body);
    const [, response] = await arrived;
    onTestFinished(() => void sent.destroy());
    return { status, leave: () => once(response, "close", void sent.destroy()) };
  }
  return { url, post };
}

const bodyOf = (bytes) => Buffer.from("{}".padEnd(bytes));

test("64 MB of bodies are in flight at once; a large one then waits 10 s for room, and a small one passes", async () => {
  const held = [];
  const shared = { method: "POST", needs: "caller", body: z.object({}), maxBodyBytes: 24 * MiB };
  const { url, post } = await startApi([
    { ...shared, path: "/hold", answer: () => new Promise((resolve) => held.push(resolve)) },
    { ...shared, path: "/take", answer() {} },
  ]);
  // Of unknown length, it keeps only the room that it turned out to need.
  const holders = [await post("/hold", bodyOf(16 * MiB), { "transfer-encoding": "chunked" })];
  while (holders.length < 4) holders.push(await post("/hold", bodyOf(16 * MiB)));
  await expect.poll(() => held).toHaveLength(4);

  stopClock();
  const late = await post("/take", bodyOf(16 * KiB + 1));
  expect(await ask(url, "/api/v1/take", { method: "POST", body: bodyOf(16 * KiB) })).toMatchObject({ status: 204 });
  vi.advanceTimersByTime(10 * SECOND);
  expect(await late.status).toBe(503);

  const patient = await post("/take", bodyOf(16 * MiB));
  vi.advanceTimersByTime(10 * SECOND - 1);
  await holders[0].leave();
  expect(await patient.status).toBe(204);
});

test("a start whose caller leaves while it waits makes no run, and one whose caller stays does", async () => {
  const starts = createStartQueue();
  const started = [];
  const runs = { start: async (_, name) => started.push(name) };
  const { post } = await startApi(workflowRoutes({ starts, engine: async () => ({ runs }) }));
  const tickets = await Promise.all(many(64, () => starts.enter(1)));
  const [left, stayed] = [await post("/workflows/left/runs", "{}"), await post("/workflows/stayed/runs", "{}")];
  await left.leave();
  for (const ticket of tickets) ticket.lowerTo(0);
  expect(await stayed.status).toBe(201);
  expect(started).toEqual(["stayed"]);
});
