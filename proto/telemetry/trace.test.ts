import { expect, test } from "vitest";
import { headersOfTrace, parseTrace } from "./trace.ts";

const IDS = "4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7";
const PARENT = `00-${IDS}-01`;
const passedOn = (parent, state) => headersOfTrace(parseTrace(parent, state));

test.each([
  [PARENT, PARENT],
  [`00-${IDS}-00`, `00-${IDS}-00`],
  [`cc-${IDS}-01-more`, PARENT],
  [`${PARENT}-more`, undefined],
  [`ff-${IDS}-01`, undefined],
  [PARENT.toUpperCase(), undefined],
  [`00-${"0".repeat(32)}-00f067aa0ba902b7-01`, undefined],
  [`00-${IDS.slice(0, 32)}-${"0".repeat(16)}-01`, undefined],
  [`00-${IDS}-1`, undefined],
  [`${PARENT}, ${PARENT}`, undefined],
  [`${PARENT}\n`, undefined],
  [[PARENT], undefined],
])("traceparent %j goes on as %j", (given, sent) => {
  expect(passedOn(given, "a=1")).toEqual(sent ? { traceparent: sent, tracestate: "a=1" } : {});
});

const members = (count, value) => Array.from({ length: count }, (_, at) => `k${at}=${value}`).join(",");

test.each([
  ["a=1 ,, \tb@corp=x y", "a=1,b@corp=x y"],
  ["a=1,B=2", undefined],
  ["a=1\r\nx-more: 1", undefined],
  ["a=é", undefined],
  ["", undefined],
  [members(33, "v"), members(32, "v")],
  [members(3, "v".repeat(200)), members(2, "v".repeat(200))],
])("tracestate %# is tidied, cut or dropped, and its parent is kept", (given, sent) => {
  expect(passedOn(PARENT, given)).toEqual({ traceparent: PARENT, tracestate: sent });
});
