import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { AwsEventSplitter, awsChunk, awsErrorEvent, loadAwsCodec } from "./aws-events.ts";

beforeAll(async () => await loadAwsCodec());

const TEXTS = fc.array(fc.string({ unit: "grapheme" }), { minLength: 1, maxLength: 5 });

test("a stream gives the same events and keeps every byte, wherever it is split", () => {
  fc.assert(
    fc.property(TEXTS, fc.integer({ min: 1, max: 300 }), (texts, size) => {
      const stream = Buffer.concat([...texts.map(awsChunk), awsErrorEvent("rate_limited", texts[0])]);
      const splitter = new AwsEventSplitter();
      const events = [];
      for (let at = 0; at < stream.length; at += size) events.push(...splitter.push(stream.subarray(at, at + size)));
      const error = { type: "error", error: { type: "throttlingException", message: texts[0] } };
      // An empty chunk carries nothing, and Anthropic's SDK passes over it.
      expect(events.map(({ data }) => data)).toEqual([
        ...texts.map((text) => text || undefined),
        JSON.stringify(error),
      ]);
      expect(Buffer.concat(events.map(({ raw }) => raw)).equals(stream)).toBe(true);
      expect(splitter.heldBytes).toBe(0);
    }),
  );
});

test("a frame with any byte changed is never given as an event", () => {
  fc.assert(
    fc.property(TEXTS, fc.nat(), fc.integer({ min: 1, max: 255 }), (texts, where, flip) => {
      const frames = texts.map(awsChunk);
      frames[0][where % frames[0].length] ^= flip;
      let events = [];
      try {
        events = new AwsEventSplitter().push(Buffer.concat(frames));
      } catch (error) {
        expect(error.message).toMatch(/checksum|short|length/);
      }
      expect(events).toEqual([]);
    }),
  );
});
