import assert from "node:assert/strict";
import { FakeHost } from "@post-cortex/module/testing";
import { module } from "../module.ts";

const host = new FakeHost(module);

Deno.test("picks a version within the range", async () => {
  assert.deepEqual(await host.call("pick", { versions: ["1.2.3", "2.0.0"], range: "^1.0.0" }), { version: "1.2.3" });
});

Deno.test("fails when none is", async () => {
  await assert.rejects(host.call("pick", { versions: ["2.0.0"], range: "^1.0.0" }), /no version is within/);
});
