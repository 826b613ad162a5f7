import { isUtf8 } from "node:buffer";
import { type CelFunc, CelScalar, celFunc } from "@bufbuild/cel";
import { MAX_MESSAGE_BYTES } from "../../../proto/module/json.ts";

const { BYTES, STRING } = CelScalar;

function encode(value: string | Uint8Array): string {
  if (value.length > MAX_MESSAGE_BYTES) throw new Error("the text is too long for any tool");
  return Buffer.from(value).toString("base64");
}

/** It gives text, where CEL's own extension gives bytes, because bytes would be written out as base64 again. */
function decode(written: string): string {
  // APIs send either alphabet, with or without padding, and some break the lines.
  const digits = written.replace(/\s/g, "").replace(/={1,2}$/, "");
  if (/[^\w+/-]/.test(digits) || digits.length % 4 === 1) throw new Error("the text is not base64");
  const bytes = Buffer.from(digits, "base64");
  if (!isUtf8(bytes)) throw new Error("the decoded bytes are not UTF-8 text; pass them on in base64");
  return bytes.toString();
}

export const BASE64_FUNCTIONS: readonly CelFunc[] = [
  celFunc("base64.encode", [STRING], STRING, encode),
  celFunc("base64.encode", [BYTES], STRING, encode),
  celFunc("base64.decode", [STRING], STRING, decode),
];
