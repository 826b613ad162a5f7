/** Asks OpenAI how many tokens a request had, when its reply was cut before saying so and they are not all in the body. */
import { stringifyJson } from "../../proto/json.ts";
import { parseObject } from "../../proto/module/json.ts";
import type { TrafficRecord } from "../../proto/traffic.ts";
import { SECOND } from "../../proto/units.ts";
import { CollectedReply } from "../pipeline/collected-reply.ts";
import type { Permit } from "../policy/decision.ts";
import type { OutboundRequest } from "../upstream/transfer.ts";
import type { ProviderCallsParts } from "./provider-calls.ts";
import { amountOf } from "./wire/json.ts";

const WAIT_MS = 5 * SECOND;
/** The endpoint refuses the keys that do not bear on the input. */
const COUNTED_KEYS =
  "model input instructions conversation previous_response_id tools tool_choice reasoning text truncation".split(" ");

const RESPONSES_PATH = /^([^?]*\/responses)(\/compact)?(?=\?|$)/;

const counting = (path = ""): string => path.replace(RESPONSES_PATH, "$1/input_tokens");

/** `request` is the call as it was permitted, with its body decoded. */
export async function countInput(
  { exchanges, outbound }: ProviderCallsParts,
  call: TrafficRecord,
  permit: Permit,
  request: OutboundRequest & { readonly body: Buffer },
): Promise<number | undefined> {
  // Spelled in any other way, the path would stay as it is, and make the call again.
  if (!RESPONSES_PATH.test(request.path)) return undefined;
  const fields = parseObject(request.body.toString()) ?? {};
  const body = Buffer.from(stringifyJson(Object.fromEntries(COUNTED_KEYS.map((key) => [key, fields[key]]))));

  const collected = new CollectedReply();
  const exchange = exchanges.begin(call, collected);
  collected.exchange = exchange;
  const { connection, host, port } = call;
  Object.assign(exchange.record, { connection, host, port, path: counting(call.path), rule: "usage" });
  const late = setTimeout(() => exchange.fail({ code: "timeout", detail: `no count came in ${WAIT_MS} ms` }), WAIT_MS);
  outbound.send(exchange, permit, {
    method: "POST",
    path: counting(request.path),
    headers: request.headers,
    body,
    metered: true,
  });
  const { reply } = await collected.outcome;
  clearTimeout(late);
  return reply?.status === 200 ? amountOf(parseObject(reply.body.toString())?.input_tokens) : undefined;
}
