import { expect, onTestFinished, test, vi } from "vitest";
import { EventQueue, QUEUED } from "../../mesh/events.ts";
import { decodeJson } from "../../mesh/format.ts";
import { recordingLog, startEmbeddedMesh } from "../../testkit/mesh.ts";
import { ConnectionEvents } from "./connection-events.ts";

test("a failure is told of once for each cause in an hour of the clock, and again in the next", async () => {
  const { state } = await startEmbeddedMesh();
  const queue = new EventQueue(state, { get: () => ({ rules: [{ on: ["connection.failing"] }] }) });
  const publish = vi.spyOn(queue, "publish");
  const events = new ConnectionEvents(queue, recordingLog().log);
  onTestFinished(() => void vi.useRealTimers());
  for (const [time, cause] of [
    ["09:00:00.000", "token"],
    ["09:59:59.999", "token"],
    ["09:59:59.999", "breaker"],
    ["10:00:00.000", "token"],
  ]) {
    vi.setSystemTime(`2027-01-31T${time}Z`);
    events.failing({ workspace: "default", name: "api" }, cause, "it failed");
    await Promise.all(publish.mock.results.map(({ value }) => value));
  }
  const queued = (await state.list("events", { prefix: QUEUED, limit: 10 })).map(({ value }) => decodeJson(value));
  expect(queued.map(({ at, payload }) => `${at} ${payload.cause}`)).toEqual([
    "2027-01-31T09:00:00.000Z token",
    "2027-01-31T09:59:59.999Z breaker",
    "2027-01-31T10:00:00.000Z token",
  ]);
  expect(new Set(queued.map(({ id }) => id)).size).toBe(3);
});
