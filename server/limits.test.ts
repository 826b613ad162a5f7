import fs from "node:fs";
import { afterEach, expect, test, vi } from "vitest";
import { onFileChange } from "../files/text-file.ts";
import { KiB, SECOND } from "../proto/units.ts";
import { many, stopClock, text } from "../testkit/limits.ts";
import { Lifecycle } from "./lifecycle.ts";
import { openLog } from "./log.ts";

vi.mock("../files/text-file.ts", () => ({ onFileChange: vi.fn() }));
afterEach(() => void vi.restoreAllMocks());

test.for([
  ["a full disk", "ENOSPC"],
  ["a pipe that nobody reads", "EAGAIN"],
])("behind %s, 4 MB of log wait and new lines are dropped, until there is room again", async ([, code]) => {
  stopClock();
  const { log, release } = await openLog("info");
  release();
  let written = "";
  const write = (_, data) => {
    written += data;
    return Buffer.byteLength(data);
  };
  const writing = vi.spyOn(fs, "writeSync").mockImplementation(write);
  log.info("");
  const frame = written.length;
  const logLine = (label) => log.info(`<${label}>`.padEnd(64 * KiB - frame, text(KiB)));
  const labels = () => Array.from(written.matchAll(/<(\w+)>/g), ([, label]) => label);

  let refusals = 0;
  writing.mockImplementation((...parts) => {
    // A process that waited for the pipe would otherwise hang the test too.
    if (++refusals > 100) return write(...parts);
    throw Object.assign(new Error(code), { code });
  });
  for (let at = 0; at < 65; at++) logLine(at);
  vi.advanceTimersByTime(SECOND);
  expect(labels()).toEqual([]);

  writing.mockImplementation(write);
  vi.advanceTimersByTime(SECOND);
  logLine("next");
  expect(labels()).toEqual([...many(64, String), "next"]);
});

test("1,000 files are watched, and SIGHUP reloads whatever changed", async () => {
  stopClock();
  const listening = vi.spyOn(process, "on").mockReturnThis();
  const reload = vi.fn();
  const files = many(1001, (at) => `no-such-file-${at}`);
  new Lifecycle({}, { tls: {} }).reloadOnChange(new Set(files), reload);
  const watches = onFileChange.mock.calls;
  expect(watches.map(([file]) => file)).toEqual(files.slice(0, 1000));

  const hangUp = listening.mock.calls.find(([signal]) => signal === "SIGHUP");
  for (const [at, [, listener]] of [watches.at(-1), hangUp].entries()) {
    listener();
    await vi.advanceTimersByTimeAsync(SECOND);
    await vi.waitFor(() => expect(reload).toHaveBeenCalledTimes(at + 1));
  }
});
