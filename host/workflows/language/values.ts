/** Between JSON and CEL's own values. */
import { type CelInput, type CelValue, celType, isCelList, isCelMap } from "@bufbuild/cel";
import { isJsonNumber } from "../../../proto/json.ts";
import { type Json, MAX_MESSAGE_BYTES } from "../../../proto/module/json.ts";
import { MiB } from "../../../proto/units.ts";
import { celNumber, jsonNumber } from "./numbers.ts";
import { callStandard } from "./standard.ts";

/** A large output is read by each item of a forEach, and converted once. */
const converted = new WeakMap<object, CelInput>();

/** As Maps, because CEL takes an object with a `constructor` or `$typeName` key for something else. */
export function toCel(value: Json): CelInput {
  if (isJsonNumber(value)) return celNumber(value);
  if (typeof value !== "object" || value === null) return value;
  let made = converted.get(value);
  if (made === undefined) {
    made = Array.isArray(value)
      ? value.map(toCel)
      : new Map(Object.entries(value).map(([key, item]) => [key, toCel(item)]));
    converted.set(value, made);
  }
  return made;
}

export function fromCel(whole: CelValue): Json {
  // A list can hold the same list many times over, and so be far larger as JSON than it is in memory.
  let room = MAX_MESSAGE_BYTES;
  function convert(value: CelValue): Json {
    room -= typeof value === "string" ? value.length : 2;
    if (room < 0) throw new Error(`its value is over ${MAX_MESSAGE_BYTES / MiB} MB`);
    if (value === null || typeof value === "string" || typeof value === "boolean") return value;
    if (typeof value === "number" && !Number.isFinite(value))
      throw new Error(`${value} cannot be kept as a JSON number`);
    if (typeof value === "number") return value;
    if (value instanceof Uint8Array) return convert(Buffer.from(value).toString("base64"));
    if (isCelList(value)) return Array.from(value, convert);
    if (isCelMap(value)) return Object.fromEntries(Array.from(value, ([key, item]) => [convert(key), convert(item)]));
    return jsonNumber(value) ?? timeOf(value);
  }
  return convert(whole);
}

function timeOf(value: CelValue): string {
  const { name } = celType(value);
  if (name === "google.protobuf.Timestamp") return callStandard("string", [value]);
  if (name === "google.protobuf.Duration")
    return callStandard<string>("string", [value]).replace(/(\.\d+?)0+s$/, "$1s");
  throw new Error("its value has no JSON form");
}
