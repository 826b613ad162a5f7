import fc from "fast-check";
import { expect, test } from "vitest";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import { PipelineTransport } from "./transport.ts";

const RESULT = fc.tuple(fc.string({ unit: "grapheme" }), fc.bigInt({ min: 2n ** 60n, max: 2n ** 70n }));
/** Each puts a message into a reply's body, as some server does. */
const FRAMINGS = fc.constantFrom(
  ["application/json", (json) => json],
  ...["\n", "\r\n"].flatMap((end) => [
    ["text/event-stream", (json) => `: ping${end}${end}event: message${end}data: ${json}${end}${end}`],
    ["text/event-stream; charset=utf-8", (json) => `data:${json.replace(",", `,${end}data:`)}${end}${end}`],
  ]),
  ["text/event-stream", (json) => `\ufeffdata: ${json}\n\n`],
);

test("a result keeps its text and every digit, however the server frames it and wherever it is split", async () => {
  await fc.assert(
    fc.asyncProperty(RESULT, FRAMINGS, fc.integer({ min: 1, max: 200 }), async ([text, id], [type, frame], size) => {
      async function send({ body }) {
        const message = { jsonrpc: "2.0", id: parseJson(`${body}`).id, result: { text, id } };
        const bytes = Buffer.from(frame(stringifyJson(message)));
        const start = (output) => {
          for (let at = 0; at < bytes.length; at += size) output.enqueue(bytes.subarray(at, at + size));
          output.close();
        };
        return { reply: { status: 200, headers: [["content-type", type]], body: new ReadableStream({ start }) } };
      }
      const transport = new PipelineTransport({ send, sendLater: send });
      const received = [];
      transport.onmessage = (message) => received.push(message);
      await transport.start();
      await transport.send({ jsonrpc: "2.0", id: 7, method: "tools/call" });
      await transport.close();
      expect(received).toEqual([{ jsonrpc: "2.0", id: 7, result: { text, id } }]);
    }),
  );
});
