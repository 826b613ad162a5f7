import fc from "fast-check";
import { expect, test } from "vitest";
import { textFrom } from "../../../testkit/fuzz.ts";
import { formatOf, idOf } from "./formats.ts";
import { Payload } from "./payload.ts";

const AT = "2027-01-31T09:00:00.123Z";
const FORGED = `"traceId":"${"f".repeat(32)}"`;
const PATHS = fc.array(textFrom(['"', "\\", "\n", "}", "😀", "\ud83d", '"at":"1999"', FORGED, "x".repeat(9000)], 6), {
  minLength: 1,
  maxLength: 4,
});

function bodyOf(format, lines) {
  const writer = formatOf({ format });
  const payload = new Payload(writer);
  for (const line of lines) payload.add(line, writer.encode("traffic", line));
  return payload.takeBody().toString();
}

test("whatever a caller puts in a path, each record arrives whole, with its own time and no other trace", () => {
  fc.assert(
    fc.property(PATHS, (paths) => {
      const lines = paths.map((path) => JSON.stringify({ path, at: AT }));
      const expected = lines.map((line) => ({ id: idOf(line), log: "traffic", ...JSON.parse(line) }));
      expect(
        bodyOf("jsonl", lines)
          .trimEnd()
          .split("\n")
          .map((line) => JSON.parse(line)),
      ).toEqual(expected);
      const { logRecords } = JSON.parse(bodyOf("otlp", lines)).resourceLogs[0].scopeLogs[0];
      expect(
        logRecords.map(({ body, timeUnixNano, traceId }) => [JSON.parse(body.stringValue), timeUnixNano, traceId]),
      ).toEqual(expected.map((record) => [record, `${Date.parse(AT)}000000`, undefined]));
    }),
  );
});
