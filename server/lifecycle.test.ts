import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { Settings } from "../proto/config/settings.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { Lifecycle } from "./lifecycle.ts";

test("a file that is saved during a slow reload is the one that stays in force", async () => {
  const file = join(scratchFolder(), "pcx.yaml");
  writeFileSync(file, "older");
  const listening = vi.spyOn(process, "on").mockReturnThis();
  const lifecycle = await Lifecycle.open(Settings.parse({}));
  onTestFinished(() => lifecycle.end());
  const applied = [];
  lifecycle.reloadOnChange(new Set([file]), async () => {
    const version = readFileSync(file, "utf8");
    if (version === "older") {
      writeFileSync(file, "newer");
      hangUp();
      // The slow work, such as packing a module.
      await sleep(300);
    }
    applied.push(version);
  });
  const [, hangUp] = listening.mock.calls.find(([signal]) => signal === "SIGHUP");
  listening.mockRestore();

  await vi.waitFor(() => expect(applied.slice(0, 2)).toEqual(["older", "newer"]), 5000);
});
