import { expect, test } from "vitest";
import { ConfirmRules } from "./confirm-rules.ts";

const rules = ConfirmRules.of(["POST /v1/refunds", "DELETE /v1/items/*", "GET /v1/secrets/**"]);
const isHeld = (request: string): boolean => {
  const [method, path] = request.split(" ");
  return rules.match([method], path).length > 0;
};

test.each([
  ...["/v1/refunds", "/v1/refunds/", "//v1///refunds", "/v1/./refunds", "/V1/Refunds", "/v1/%72efunds"],
  ...["/v1/%2572efunds", "/v1%2Frefunds", "/v1\\refunds", "/v1%5crefunds", "/v1;a=b/refunds;c", "/v1/refunds.json"],
  ...["/v1/refunds.", "/v1/refunds%20", "/v1/refunds%00x", "/v1/refunds%3Fx", "/v1/%EF%BD%92efunds", "/v1/re%09funds"],
])("POST %s is held, since some server reads it as the rule's path", (path) => {
  expect(isHeld(`POST ${path}`)).toBe(true);
});

test.each(["DELETE /v1/items/a%2Fb", "DELETE /V1/items/a%2Fb/", "DELETE /v1/items/...", "HEAD /v1/secrets"])(
  "%s is held",
  (request) => expect(isHeld(request)).toBe(true),
);

test.each(["GET /v1/refunds", "POST /v1/refunds/re_1", "POST /v1/refundsx", "POST /v2/refunds", "DELETE /v1/items"])(
  "%s is not held",
  (request) => expect(isHeld(request)).toBe(false),
);

test("a rule with approvers decides over a wider one before it, for each method", () => {
  const refunds = { rule: "POST /refunds", approvers: ["finance"] };
  const both = ConfirmRules.of(["* /**"], [refunds]);
  expect(both.match(["POST"], "/refunds")).toEqual([refunds]);
  expect(both.match(["POST", "DELETE"], "/refunds")).toEqual([refunds, { rule: "* /**" }]);
  expect(ConfirmRules.of([], undefined)).toBeUndefined();
});
