import { once } from "node:events";
import { PassThrough } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { GiB, KiB, MiB } from "../../proto/units.ts";
import { Watchdog } from "../limits/watchdog.ts";
import { BodyBudget, BodyBuffer, withWholeBody } from "./body-buffer.ts";

function openRequest() {
  const cleanUps = [];
  return {
    onFinish: (cleanUp) => cleanUps.push(cleanUp),
    finish: () => cleanUps.splice(0).map((cleanUp) => cleanUp()),
  };
}

test("a body is gathered whole, and what it held is free when its request ends", () => {
  fc.assert(
    fc.property(fc.array(fc.uint8Array({ maxLength: 300 })), fc.boolean(), (pieces, statesLength) => {
      const [budget, request, whole] = [new BodyBudget(GiB), openRequest(), Buffer.concat(pieces)];
      const length = statesLength ? String(whole.length) : undefined;
      const buffer = new BodyBuffer(request, budget, { maxBytes: MiB, weight: 2 }, "request", length);
      for (const piece of pieces) expect(buffer.add(Buffer.from(piece))).toBeUndefined();
      expect(buffer.take()).toEqual(whole);
      if (statesLength) expect(budget.heldBytes).toBe(2 * whole.length);
      expect(budget.heldBytes).toBeGreaterThanOrEqual(2 * whole.length);
      request.finish();
      expect(budget.heldBytes).toBe(0);
    }),
  );
});

test("bodies may take two fifths of the memory, and there is room again when a request ends", () => {
  const budget = new BodyBudget(10 * MiB);
  const add = (bytes, direction = "request", request = openRequest()) =>
    new BodyBuffer(request, budget, { maxBytes: 4 * MiB }, direction).add(Buffer.alloc(bytes))?.code;
  const first = openRequest();
  expect([add(4 * MiB + 1), add(4 * MiB, "request", first), add(1)]).toEqual(["too_large", undefined, "overloaded"]);
  expect([add(64 * KiB, "reply"), add(64 * KiB + 1, "reply")]).toEqual([undefined, "upstream_failed"]);
  first.finish();
  expect(add(1)).toBeUndefined();
  expect(new BodyBudget(100 * GiB).maxBytes).toBe(4 * GiB);
});

test("a body is not used if its request was refused while it arrived", async () => {
  const used = [];
  for (const isRefused of [true, false]) {
    const body = new PassThrough();
    const context = { ...openRequest(), request: { headers: [] }, watchdog: new Watchdog(), body, finished: false };
    void withWholeBody(context, new BodyBudget(GiB), { maxBytes: MiB }, (whole) => void used.push(String(whole)));
    context.finished = isRefused;
    await once(body.end(isRefused ? "refused" : "allowed"), "close");
  }
  expect(used).toEqual(["allowed"]);
});
