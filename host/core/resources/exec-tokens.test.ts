import { expect, test, vi } from "vitest";
import { Directory } from "../../../access/directory.ts";
import { Documents } from "../../../proto/config/documents.ts";
import { MINUTE } from "../../../proto/units.ts";
import { many, stopClock, testLimits } from "../../../testkit/limits.ts";
import {
  ExecTokens,
  KEEP_EXPIRED_MS,
  MAX_CHANGES_PER_MINUTE,
  MAX_EXEC_TOKEN_LIFE_MS,
  MAX_RUNS_PER_TOKEN,
} from "./exec-tokens.ts";

const workspace = "default";
const caller = { workspace, name: "ci", kind: "service" };
const parent = { id: "parent", workspace, caller: "ci" };
const asker = { caller, tokenId: parent.id };
const wanted = { caller: "ci", expiresIn: "1h" };

/** A store with the caller, its token, and these runs of it. */
function setUp(runs: object[] = []) {
  const stored = new Map<string, object>([
    ["caller/default/ci", caller],
    ["token/parent", parent],
    ...runs.map((run, id) => [`token/${id}`, { ...parent, id: `${id}`, exec: true, parent: parent.id, ...run }]),
  ]);
  const documents = new Documents({
    get: (key) => ({ value: stored.get(key) }),
    entries: (prefix) => [...stored].flatMap(([key, value]) => (key.startsWith(prefix) ? [[key, { value }]] : [])),
  });
  const transaction = {
    documents,
    put: (kind, [id], document) => stored.set(`${kind}/${id}`, document),
    remove: (kind, id) => stored.delete(`${kind}/${id}`),
  };
  const tokens = new ExecTokens(documents);
  return {
    stored,
    documents,
    tokens,
    transaction,
    create: () => tokens.creation(asker, workspace, wanted)(transaction),
  };
}
const expiringIn = (ms: number) => ({ expiresAt: new Date(Date.now() + ms).toISOString() });

testLimits([
  ["live runs", MAX_RUNS_PER_TOKEN, (count) => setUp(many(count - 1, () => expiringIn(MINUTE))).create(), "live runs"],
]);

test("runs that were killed make room for new ones", () => {
  const { documents, create } = setUp(many(MAX_RUNS_PER_TOKEN, (at) => expiringIn(at === 0 ? MINUTE : -MINUTE)));
  const { id } = create();
  expect(documents.list("token").map((token) => token.id)).toEqual(["parent", "0", id]);
});

test("an expired token is kept for a while, and no new one gets a longer life than the limit", () => {
  const { documents, tokens, transaction } = setUp([MINUTE, -MINUTE].map((ms) => expiringIn(ms - KEEP_EXPIRED_MS)));
  const { id, expiresAt } = tokens.creation(asker, workspace, { ...wanted, expiresIn: "61min" })(transaction);
  expect(documents.list("token").map((token) => token.id)).toEqual(["parent", "0", id]);
  expect(Math.round((Date.parse(expiresAt) - Date.now()) / MINUTE) * MINUTE).toBe(MAX_EXEC_TOKEN_LIFE_MS);
});

test("a caller makes only so many changes in a minute", () => {
  stopClock();
  const { tokens } = setUp();
  const change = () => tokens.deletion(asker, workspace, "any");
  many(MAX_CHANGES_PER_MINUTE, change);
  expect(change).toThrow("try again in a minute");
  vi.advanceTimersByTime(MINUTE);
  expect(change).not.toThrow();
});

test.for([
  ["has expired", { ...parent, ...expiringIn(-1) }],
  ["is another caller's", { ...parent, caller: "other" }],
  ["is gone", undefined],
])("a run's token is refused once its parent %s", ([, changed]) => {
  const { stored, documents, create } = setUp();
  const { token } = create();
  expect(new Directory(documents).identify(token)).toMatchObject({ caller });
  stored.set("caller/default/other", { ...caller, name: "other" }).set("token/parent", changed);
  expect(new Directory(documents).identify(token)).toBeUndefined();
});
