/** A million records in a mesh's logs: 900,000 requests and 100,000 model calls. */
import { Intake } from "../mesh/outbox/intake.ts";
import { DAY } from "../proto/units.ts";
import { HOSTILE } from "./browser.ts";
import { joinNats, type Nats } from "./nats.ts";

export const REQUESTS = 900_000;
const CALLS = 100_000;
/** Fewer than an intake holds. */
const RECORDS_A_TURN = 50_000;

/** The oldest request but one was turned away by a limit, and the oldest got a 429 from its upstream. */
function request(n: number, at: string): object {
  return {
    requestId: `r${n}`,
    at,
    workspace: "default",
    caller: "shop",
    method: "GET",
    host: "api.test",
    path: `/${n}`,
    verdict: n === 1 ? "limited" : "allowed",
    status: n < 2 ? 429 : 200,
  };
}

/** One call in four is the workflow's, and was made 40 days ago if it is among the first 1,000. */
function call(n: number, at: string): object {
  const isNightly = n % 4 === 0;
  const own = isNightly
    ? { caller: "ops", workflow: "nightly", connection: "claude", model: "large", cost: 0.100_01 }
    : { caller: "shop", connection: "openai", model: "small", cost: 0.000_02 };
  return {
    at: isNightly && n < 1000 ? new Date(Date.parse(at) - 40 * DAY).toISOString() : at,
    meter: "m",
    serial: n + 1,
    workspace: "default",
    outcome: "succeeded",
    status: 200,
    estimated: false,
    inputTokens: 7,
    cachedTokens: 2,
    cacheWriteTokens: 1,
    outputTokens: 3,
    ...own,
    ...(n === CALLS - 1 && { caller: "odd", model: `=1+1,"${HOSTILE}` }),
  };
}

export async function logMillionRecords(nats: Nats, now = Date.now()): Promise<void> {
  const { logs } = await joinNats(nats, "gateway");
  const at = new Date(now).toISOString();
  const intake = new Intake();
  let sequence = 0;
  for (const [log, count, recordOf] of [
    ["usage", CALLS, call],
    ["traffic", REQUESTS, request],
  ] as const) {
    for (let first = 0; first < count; first += RECORDS_A_TURN) {
      for (let n = first; n < first + RECORDS_A_TURN; n++) intake.add(recordOf(n, at));
      for (const batch of intake.take())
        await logs.append(log, { ...batch, source: "g", sequence: ++sequence, dropped: 0 });
    }
  }
  if (intake.lost > 0) throw new Error(`${intake.lost} records were not logged`);
}
