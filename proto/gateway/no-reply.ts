import { PcxError } from "../failure.ts";
import type { TrafficRecord } from "../telemetry/traffic.ts";

/** Why one of pcx's own requests got no reply. `ifDenied` is advice on a refusal. */
export function noReply({ code = "upstream_failed", detail, host }: TrafficRecord, ifDenied?: string): PcxError {
  const advice = code === "denied" && ifDenied ? `; ${ifDenied}` : "";
  return new PcxError(code, `${detail ?? `${host} gave no reply`}${advice}`);
}
