/** Asks OpenAI how many tokens a request had, when its reply was cut before saying so and they are not all in the body. */

import { stringifyJson } from "../../proto/json.ts";
import { parseObject } from "../../proto/module/json.ts";
import { SECOND } from "../../proto/units.ts";
import { withoutHeaders } from "../http/headers.ts";
import type { RequestContext } from "../pipeline/context.ts";
import type { Fetcher } from "../pipeline/fetch.ts";
import { amountOf } from "./wire/json.ts";

const WAIT_MS = 5 * SECOND;
/** The endpoint refuses the keys that do not bear on the input. */
const COUNTED_KEYS =
  "model input instructions conversation previous_response_id tools tool_choice reasoning text truncation".split(" ");

const RESPONSES_PATH = /^(.*\/responses)(\/compact)?$/;
const OF_THE_OLD_BODY = new Set(["content-length", "content-encoding"]);

/** `json` is the call's body, decoded. It asks under the call's own permit. */
export async function countInput(fetcher: Fetcher, call: RequestContext, json: Buffer): Promise<number | undefined> {
  const { request, route, principal, options, connectionName } = call;
  // Spelled in any other way, the path would stay as it is, and make the call again.
  if (!RESPONSES_PATH.test(route.path)) return undefined;
  const path = route.path.replace(RESPONSES_PATH, "$1/input_tokens");
  const fields = parseObject(json.toString()) ?? {};
  const body = stringifyJson(Object.fromEntries(COUNTED_KEYS.map((key) => [key, fields[key]])));
  const headers = withoutHeaders(request.headers, OF_THE_OLD_BODY);
  const permit = { ...call.permit, rule: "usage", limits: [] };

  const { reply } = await fetcher.fetch(
    { id: request.id, client: request.client, method: "POST", target: path, headers, body },
    {
      principal: { ...principal, isInternal: true },
      token: options.token,
      router: () => ({ kind: "direct", path, query: route.query, permit, onBehalfOf: connectionName }),
      timeout: { ms: WAIT_MS, detail: `no count came in ${WAIT_MS} ms` },
    },
  );
  return reply?.status === 200 ? amountOf(parseObject(reply.body.toString())?.input_tokens) : undefined;
}
