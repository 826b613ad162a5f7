import { parseRange } from "../netguard/ranges.ts";
import { Settings } from "../proto/config/settings.ts";
import { messageOf } from "../proto/failure.ts";
import { AddressRange } from "../proto/fields.ts";

/** The settings, with the checks that need netguard or more than one key. */
export const CheckedSettings = Settings.superRefine((settings, context) => {
  const complain = (path: PropertyKey[], message: string): void => context.addIssue({ code: "custom", path, message });
  if (settings.proxyProtocol && !settings.trustedProxies?.length)
    complain(["proxyProtocol"], "is taken only from trustedProxies; list your load balancers' addresses there");
  for (const key of ["trustedProxies", "denyRanges"] as const) {
    for (const [index, range] of (settings[key] ?? []).entries()) {
      try {
        if (AddressRange.safeParse(range).success) parseRange(range);
      } catch (error) {
        complain([key, index], messageOf(error));
      }
    }
  }
});
