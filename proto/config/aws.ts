/** Regions outside AWS's main partition have domains of their own. */
const DOMAINS: readonly (readonly [prefix: string, domain: string])[] = [
  ["cn-", "amazonaws.com.cn"],
  ["eusc-", "amazonaws.eu"],
  ["eu-isoe-", "cloud.adc-e.uk"],
  ["us-iso-", "c2s.ic.gov"],
  ["us-isob-", "sc2s.sgov.gov"],
  ["us-isof-", "csp.hci.ic.gov"],
];

export function awsUrlOf(service: "sts" | "bedrock-runtime", region: string): string {
  return `https://${service}.${region}.${DOMAINS.find(([prefix]) => region.startsWith(prefix))?.[1] ?? "amazonaws.com"}`;
}
