import fc from "fast-check";
import { expect, test } from "vitest";
import { framed, GrpcMessages } from "./grpc-messages.ts";
import { Masker } from "./masker.ts";
import { MAX_UNHELD_BYTES } from "./scanner.ts";

const SECRET = "sk-live-0123456789";
const masker = Masker.of([SECRET]);

test("however a reply is cut up, each message is out whole by its last byte, with its length and no secret", () => {
  const text = fc.array(fc.constantFrom(SECRET, SECRET.slice(0, 9), "x", "\0")).map((parts) => parts.join(""));
  const property = fc.property(fc.array(text), fc.infiniteStream(fc.integer({ min: 1, max: 40 })), (texts, sizes) => {
    const messages = new GrpcMessages(masker, () => {});
    for (const sent of texts) {
      const bytes = framed(Buffer.from(sent), false);
      const pieces = [];
      for (let at = 0, size = 0; at < bytes.length; at += size) {
        size = sizes.next().value;
        pieces.push(...messages.push(bytes.subarray(at, at + size)));
      }
      const passed = Buffer.concat(pieces);
      expect([passed.length, passed.subarray(0, 5)]).toEqual([bytes.length, bytes.subarray(0, 5)]);
      const rest = SECRET.length - MAX_UNHELD_BYTES;
      const masked = new RegExp(`^${sent.replaceAll(SECRET, `.{${MAX_UNHELD_BYTES}}\\*{${rest}}`)}$`);
      expect(passed.subarray(5).toString()).toMatch(masked);
    }
  });
  fc.assert(property, { seed: 1 });
});

test("a mask never touches a prefix, even where its length and the message together spell a secret", () => {
  const length = SECRET.charCodeAt(0);
  const bytes = framed(Buffer.from(SECRET.slice(1).padEnd(length)), false);
  expect(bytes.includes(SECRET)).toBe(true);
  expect(Buffer.concat(new GrpcMessages(masker, () => {}).push(bytes) as Buffer[])).toEqual(bytes);
});
