import fc from "fast-check";
import { expect, test } from "vitest";
import { estimateTokens } from "../spending/estimate.ts";
import { CHAT, MESSAGES, newReading } from "./dialects.ts";
import { endpointOf } from "./endpoints.ts";
import { EventSplitter } from "./events.ts";
import { membersOf, withMember } from "./json.ts";

test("a stream gives the same events and keeps every byte, whatever its line ends and wherever it is split", () => {
  const lines = ["\ufeffdata: é", "", ": data: no", "", "event: e", "data:1", "data: 2", "", "data: last"];
  fc.assert(
    fc.property(fc.constantFrom("\n", "\r\n", "\r"), fc.array(fc.nat(70), { maxLength: 40 }), (end, cuts) => {
      const bytes = Buffer.from(lines.join(end));
      const splitter = new EventSplitter();
      const edges = [0, ...cuts.sort((a, b) => a - b), bytes.length + 70];
      const events = [
        ...edges.slice(1).flatMap((to, at) => splitter.push(bytes.subarray(edges[at], to))),
        ...splitter.rest(),
      ];
      expect(Buffer.concat(events.map(({ raw }) => raw))).toEqual(bytes);
      expect(events.filter(({ data }) => data).map(({ data }) => data)).toEqual(["é", "1\n 2", "last"]);
    }),
    { seed: 1, numRuns: 500 },
  );
});

test("a member is found and set as JSON.parse would have it", () => {
  const names = fc.string({ unit: fc.constantFrom(...'a\\":,}') });
  fc.assert(
    fc.property(fc.dictionary(names, fc.oneof(names, fc.jsonValue()), { minKeys: 1 }), fc.nat(2), (object, indent) => {
      const json = Buffer.from(`${JSON.stringify(object, null, indent)}\n`);
      expect(membersOf(json).map(({ name }) => name)).toEqual(Object.keys(object));
      for (const name of ["new", Object.keys(object)[0]])
        expect(JSON.parse(withMember(json, name, [1]).toString())).toEqual({
          ...JSON.parse(json.toString()),
          [name]: [1],
        });
    }),
    { seed: 1 },
  );
});

test("no spelling of a path or method makes a model call look free", () => {
  for (const path of ["/v1/chat/completions", "//Chat/%63ompletions/", "/api/paas/v4/chat%2Fcompletions"])
    expect(endpointOf(["POST"], path, false).dialect, path).toBe(CHAT);
  expect(endpointOf(["GET", "POST"], "/v1/messages", false).dialect).toBe(MESSAGES);
  for (const path of ["/chat/completions;x", "/./chat/completions", "/threads/t/messages", "/v1/messages/batches"])
    expect(endpointOf(["POST"], path, false), path).toEqual({ namesModel: false, costs: true });
  expect(endpointOf(["GET"], "/realtime", true).costs).toBe(true);
  expect([endpointOf(["GET"], "/models", false).costs, endpointOf(["POST"], "/v1/files", false).costs]).toEqual([
    false,
    false,
  ]);
});

test("counts that are missing, unfinished or absurd are not taken for the truth", () => {
  const read = (dialect, ...events) => {
    const reading = newReading();
    for (const event of events) dialect.readEvent(reading, event);
    return reading;
  };
  const stop = { choices: [{ finish_reason: "stop" }] };
  expect(read(CHAT, { ...stop, usage: { prompt_tokens: -5, cost: -1 } })).toMatchObject({
    counted: false,
    cost: undefined,
  });
  expect(read(CHAT, { choices: [{ delta: { content: "Hi" } }], usage: { prompt_tokens: 5 } }).counted).toBe(false);
  expect(read(CHAT, { choices: [{ finish_reason: "network_error" }] }).problem?.kind).toBe("provider_error");
  const byOwnKey = {
    prompt_tokens: 5,
    completion_tokens: 1,
    cost: 1,
    is_byok: true,
    cost_details: { upstream_inference_cost: 20 },
  };
  expect(read(CHAT, { ...stop, usage: byOwnKey })).toMatchObject({ counted: true, cost: 21 });
  const compacted = { input_tokens: 5, output_tokens: 1, iterations: [{ type: "compaction", input_tokens: 100 }] };
  expect(read(MESSAGES, { type: "message_delta", usage: compacted }).tokens.inputTokens).toBe(105);
});

test("an estimate counts an image as an image, and silent work by its time", () => {
  const request = Buffer.from(
    JSON.stringify({ url: `data:image/png;base64,${"A".repeat(20_000_000)}`, text: "x".repeat(3000) }),
  );
  expect(estimateTokens(request, newReading(), 2000, Infinity)).toMatchObject({ inputTokens: 2612, outputTokens: 200 });
  expect(estimateTokens(request, newReading(), 2000, 50).outputTokens).toBe(50);
});
