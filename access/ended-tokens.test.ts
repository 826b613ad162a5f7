import { expect, onTestFinished, test, vi } from "vitest";
import { Documents } from "../proto/config/documents.ts";
import { MINUTE } from "../proto/units.ts";
import { Directory } from "./directory.ts";
import { EndedTokens, MAX_RECORDED_CLIENTS, MAX_RECORDED_TOKENS } from "./ended-tokens.ts";
import { digestToken } from "./tokens.ts";

const PAST = "2020-01-01T00:00:00Z";

function setUp() {
  const entries = new Map<string, { value: object }>();
  const records: Record<string, unknown>[] = [];
  const documents = new Documents({ get: (key) => entries.get(key), entries: () => entries });
  const ended = new EndedTokens(documents, new Directory(documents), (record) => records.push({ ...record }));
  return {
    records,
    issue(token: string, more: object = {}): void {
      const value = { ...digestToken(token), workspace: "shop", caller: "app", ...more };
      entries.set(`token/${value.id}`, { value });
    },
    revoke: (token: string) => entries.set(`revoked-token/${digestToken(token).id}`, { value: { workspace: "shop" } }),
    show: (token: string, client = "10.0.0.1") =>
      ended.note(token, () => ({ requestId: "r", client, method: "GET", status: 401 })),
  };
}

test("a token that has ended leaves a record, and a guess or a live one leaves none", () => {
  const { records, issue, revoke, show } = setUp();
  issue("live", { expiresAt: "2999-01-01T00:00:00Z" });
  issue("expired", { expiresAt: PAST });
  issue("revoked");
  issue("run of revoked", { parent: digestToken("revoked").id });
  issue("run of expired", { parent: digestToken("expired").id });
  revoke("revoked");
  revoke("removed");
  for (const token of ["guess", "live", "expired", "revoked", "run of revoked", "run of expired", "removed"])
    show(token);

  expect(records.map(({ tokenId, rule, caller }) => [tokenId, rule, caller])).toEqual([
    [digestToken("expired").id, "token expired", "app"],
    [digestToken("revoked").id, "token revoked", "app"],
    [digestToken("run of revoked").id, "token revoked", "app"],
    [digestToken("run of expired").id, "token expired", "app"],
    [digestToken("removed").id, "token revoked", undefined],
  ]);
});

test("a flood with one token is bounded, hides no other, and is recorded again in the next minute", () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const { records, revoke, show } = setUp();
  for (let n = 0; n <= MAX_RECORDED_TOKENS; n++) revoke(`token ${n}`);

  for (let n = 0; n < 100; n++) show("token 0");
  expect(records).toHaveLength(1);
  for (let n = 0; n < 100; n++) show("token 0", `10.1.0.${n}`);
  expect(records).toHaveLength(MAX_RECORDED_CLIENTS);
  for (let n = 1; n <= MAX_RECORDED_TOKENS; n++) show(`token ${n}`);
  expect(records.splice(0)).toHaveLength(MAX_RECORDED_CLIENTS + MAX_RECORDED_TOKENS - 1);

  vi.advanceTimersByTime(MINUTE);
  show("token 0");
  expect(records).toHaveLength(1);
});
