/**
 * Time as the CEL specification has it. The library reads `timestamp(n)` as milliseconds, and works out a time's fields
 * in the machine's own zone.
 */
import { type CelFunc, CelScalar, type CelValue, celFunc, celMethod, objectType } from "@bufbuild/cel";
import { z } from "zod";
import { DAY, SECOND } from "../../../proto/units.ts";
import { DECIMAL, jsonNumber } from "./numbers.ts";
import { callStandard } from "./standard.ts";

const { DOUBLE, INT, STRING } = CelScalar;
const TIMESTAMP = objectType("google.protobuf.Timestamp");
const DURATION = objectType("google.protobuf.Duration");
type Time = CelValue<typeof TIMESTAMP>;

/** From the year 1 to the year 9999. */
const SECONDS = { min: -62_135_596_800, max: 253_402_300_799 };
const OFFSET = /^([+-]?)(\d\d):([0-5]\d)(?::(\d\d))?$/;
const Rfc3339 = z.iso.datetime({ offset: true });

/** Each is given a date whose UTC fields show the zone's wall clock. */
const FIELDS: Readonly<Record<string, (date: Date) => number>> = {
  getFullYear: (date) => date.getUTCFullYear(),
  getMonth: (date) => date.getUTCMonth(),
  getDayOfYear: (date) => (date.getTime() - new Date(date).setUTCMonth(0, 1)) / DAY,
  getDate: (date) => date.getUTCDate(),
  getDayOfMonth: (date) => date.getUTCDate() - 1,
  getDayOfWeek: (date) => date.getUTCDay(),
  getHours: (date) => date.getUTCHours(),
  getMinutes: (date) => date.getUTCMinutes(),
  getSeconds: (date) => date.getUTCSeconds(),
  getMilliseconds: (date) => date.getUTCMilliseconds(),
};

/** The library alone would take the 30th of February for a day in March. */
function timestampOfText(text: string): Time {
  if (Rfc3339.safeParse(text).success) return callStandard("timestamp", [text]);
  throw new Error(`${JSON.stringify(text.slice(0, 100))} is not a time such as 2027-01-31T09:00:00Z`);
}

/** A double holds a time of today to the microsecond, and no finer. */
function timestampOfSeconds(given: bigint | number): Time {
  const whole = Math.floor(Number(given));
  if (!(whole >= SECONDS.min && whole <= SECONDS.max))
    throw new Error(`timestamp takes seconds since 1970, and ${given} is out of range; divide milliseconds by 1000.0`);
  const start = callStandard("timestamp", [new Date(whole * SECOND).toISOString()]);
  return callStandard("_+_", [start, callStandard("duration", [`${Math.round((Number(given) - whole) * 1e6)}us`])]);
}

function durationOfSeconds(seconds: bigint | number): Time {
  return callStandard("duration", [`${Number(seconds).toFixed(9)}s`]);
}

/** A formatter is slow to make, and a loop asks for the same zone each time. */
let lastZone: { readonly name: string; readonly format: Intl.DateTimeFormat } | undefined;

/** Such as `+05:45`. Empty for UTC on some versions of Node. */
function offsetInZone(name: string, date: Date): string {
  if (lastZone?.name !== name)
    lastZone = { name, format: new Intl.DateTimeFormat("en-US", { timeZone: name, timeZoneName: "longOffset" }) };
  return lastZone.format.format(date).split("GMT")[1] ?? "";
}

function wallClock({ message }: Time, zone: string): Date {
  const { seconds, nanos } = message as unknown as { seconds: bigint; nanos: number };
  const date = new Date(Number(seconds) * SECOND + Math.floor(nanos / 1e6));
  const [, sign, ...parts] = OFFSET.exec(zone) ?? OFFSET.exec(offsetInZone(zone, date)) ?? [];
  const offset = parts.reduce((total, part) => total * 60 + Number(part ?? 0), 0) * SECOND;
  return new Date(date.getTime() + (sign === "-" ? -offset : offset));
}

export const TIME_FUNCTIONS: CelFunc[] = [
  celFunc("timestamp", [STRING], TIMESTAMP, timestampOfText),
  celFunc("timestamp", [DECIMAL], TIMESTAMP, (seconds) => timestampOfSeconds(Number(jsonNumber(seconds)))),
  ...[INT, DOUBLE].flatMap((type) => [
    celFunc("timestamp", [type], TIMESTAMP, timestampOfSeconds),
    celFunc("duration", [type], DURATION, durationOfSeconds),
  ]),
  ...Object.entries(FIELDS).flatMap(([name, field]) => {
    function read(this: Time, zone = "00:00"): bigint {
      return BigInt(field(wallClock(this, zone)));
    }
    return [celMethod(name, TIMESTAMP, [], INT, read), celMethod(name, TIMESTAMP, [STRING], INT, read)];
  }),
];
