import fc from "fast-check";
import { expect, test } from "vitest";
import { endpointOf } from "../../policy/provider-endpoints.ts";
import { CHAT, newReading } from "./dialects.ts";
import { EventSplitter } from "./events.ts";
import { membersOf, repeatedNameIn, withMember } from "./json.ts";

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
    { numRuns: 500 },
  );
});

test("a member is found and set as JSON.parse would have it", () => {
  const names = fc.string({ unit: fc.constantFrom(...'a\\":,}') });
  fc.assert(
    fc.property(fc.dictionary(names, fc.oneof(names, fc.jsonValue()), { minKeys: 1 }), fc.nat(2), (object, indent) => {
      const json = Buffer.from(`${JSON.stringify(object, null, indent)}\n`);
      expect(membersOf(json).map(({ name }) => name)).toEqual(Object.keys(object));
      expect(repeatedNameIn(json)).toBeUndefined();
      const [first] = Object.keys(object);
      expect(repeatedNameIn(Buffer.from(`{"a":[{${JSON.stringify(first)}:1,${json.subarray(1)}]}`))).toBe(first);
      for (const name of ["new", Object.keys(object)[0]])
        expect(JSON.parse(withMember(json, name, [1]).toString())).toEqual({
          ...JSON.parse(json.toString()),
          [name]: [1],
        });
    }),
  );
});

test("no spelling of a path or method makes a model call look free", () => {
  for (const path of ["/v1/chat/completions", "//Chat/%63ompletions/", "/api/paas/v4/chat%2Fcompletions"])
    expect(endpointOf(["POST"], path, false).api, path).toBe("chat");
  expect(endpointOf(["GET", "POST"], "/v1/messages", false).api).toBe("messages");
  for (const path of ["/chat/completions;x", "/./chat/completions", "/threads/t/messages", "/v1/messages/batches"])
    expect(endpointOf(["POST"], path, false), path).toEqual({ namesModel: false, costs: true, stateless: false });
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
});

test("only model calls and lists of models are stateless", () => {
  const isStateless = (request) => endpointOf(request.split(" ")[0].split("+"), request.split(" ")[1]).stateless;
  const open = ["POST /v1/messages", "POST /audio/transcriptions", "GET /models/a/b:free", "HEAD /api/hello", "GET "];
  expect(open.filter((request) => !isStateless(request))).toEqual([]);
  const stored = [
    ...["GET /files", "POST /v1/files", "GET /responses/resp_1", "DELETE /models/ft:a", "GET /v1/messages/batches"],
    ...["GET /chat/completions", "POST+GET /chat/completions", "POST /chat/completions/c1", "POST+DELETE /responses"],
    ...["GET /v1/organizations/api_keys", "GET /keys", "POST /realtime/client_secrets", "GET /openai/deployments"],
  ];
  expect(stored.filter(isStateless)).toEqual([]);
});
