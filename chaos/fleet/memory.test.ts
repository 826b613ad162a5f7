import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { MiB } from "../../proto/units.ts";
import { residentOf } from "./memory.ts";

const KEEPS = `const kept = [];
  process.on("message", (what) => {
    if (what === "arrays") kept.push(Array(8e6).fill(0));
    if (what === "buffers") kept.push(Buffer.alloc(64e6, 1));
    process.send("kept");
  });`;

test.runIf(process.platform === "linux")("buffers are resident outside V8's heap, and arrays inside it", async () => {
  const child = spawn(process.execPath, ["--eval", KEEPS], { stdio: ["ignore", "inherit", "inherit", "ipc"] });
  onTestFinished(() => void child.kill());
  async function after(what) {
    child.send(what);
    await once(child, "message");
    return residentOf(child.pid);
  }
  const [first, second, third] = [await after("nothing"), await after("arrays"), await after("buffers")];
  expect(second.resident - first.resident).toBeGreaterThan(50 * MiB);
  expect(second.outsideHeap - first.outsideHeap).toBeLessThan(10 * MiB);
  expect(third.outsideHeap - second.outsideHeap).toBeGreaterThan(50 * MiB);
});
