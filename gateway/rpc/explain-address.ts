/** What the address guard alone says, with no connection made. */
import { createGuard, type Guard, type GuardOptions, type Target } from "../../netguard/guard.ts";
import type { Explanation } from "../../proto/gateway/explanation.ts";
import { type Fault, faultOf } from "../http/fault.ts";
import { parseAbsoluteTarget } from "../http/target.ts";
import { endpointOf } from "../upstream/destination.ts";

/** For a sender with no `private` ranges, when no gateway runs. */
export async function explainUrl(url: string, { dns, denyRanges }: GuardOptions = {}): Promise<Explanation> {
  const guard = createGuard({ dns, denyRanges });
  const { host, port } = endpointOf(parseTyped(url).origin);
  const checked = await checkAddress({ host, port, granted: [] }, guard).finally(guard.close);
  return { host, port, ...("code" in checked ? verdictOn(checked) : { verdict: "allowed", ...checked }) };
}

/** A URL as a person types it. */
export function parseTyped(url: string): ReturnType<typeof parseAbsoluteTarget> {
  return parseAbsoluteTarget((url.includes("://") ? url : `https://${url}`).replace(/#.*/, ""));
}

export async function checkAddress(
  target: Target,
  guard: Guard,
): Promise<Fault | { addresses: string[]; rule: string; detail: string }> {
  try {
    const verdict = await guard.check(target);
    const found = { addresses: [...verdict.addresses], rule: `address: ${verdict.reason}` };
    if (!verdict.allow) return { ...found, code: "denied", detail: verdict.detail };
    const why = verdict.reason === "public" ? "public" : "within the private ranges given for it";
    return { ...found, detail: `${target.host} resolves to ${verdict.addresses.join(", ")}, which is ${why}` };
  } catch (error) {
    return faultOf(error, target.host);
  }
}

export function verdictOn({ code, rule, detail, addresses }: Fault): Explanation {
  return {
    verdict: code === "denied" ? "denied" : "failed",
    addresses: addresses && [...addresses],
    rule,
    code,
    detail,
  };
}
