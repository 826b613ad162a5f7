import { expect, test } from "vitest";
import { formatOf } from "./formats.ts";
import { MAX_REQUEST_CHARACTERS, Payload } from "./payload.ts";

test.each(["a", "é", "語", "😀"])("a body of %s holds every record whole, at any size", (letter) => {
  const record = letter.repeat(500 / letter.length);
  for (const count of [1, 40, Math.floor(MAX_REQUEST_CHARACTERS / record.length)]) {
    const payload = new Payload(formatOf({ format: "jsonl" }));
    for (let added = 0; added < count; added++) payload.add("", record);
    expect(payload.takeBody().equals(Buffer.from(`${record}\n`.repeat(count)))).toBe(true);
  }
});
