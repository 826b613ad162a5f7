import { z } from "zod";
import { AddressRange, checkedText, listOf } from "../fields.ts";
import type { Endpoint } from "../http.ts";

/** Whom modules run as when their node agent is root. */
export const SANDBOX_UID = 65_534;

const User = z
  .union([z.string(), z.int()])
  .transform(String)
  .pipe(z.string().regex(/^([A-Za-z_][\w.-]{0,31}|[1-9]\d{0,8}|0)$/, "write a user's name or number"))
  .refine(
    (user) => user !== "root" && user !== "0",
    "rules for root would cut off the whole machine; use another user",
  );

/** Its host is a name, an address or a range. */
export function parseDestination(text: string): Endpoint | undefined {
  const [, bracketed, plain, digits] = /^(?:\[([\da-f:./]+)\]|([\w./-]+)):(\d{1,5})$/i.exec(text.trim()) ?? [];
  const [host, port] = [bracketed ?? plain, Number(digits)];
  if (host === undefined || port < 1 || port > 65_535) return undefined;
  return !host.includes("/") || AddressRange.safeParse(host).success ? { host, port } : undefined;
}

const Destinations = z
  .array(
    checkedText((text) =>
      parseDestination(text) ? undefined : `"${text}" is not a host or range with a port, such as 10.0.5.0/24:7400`,
    ),
  )
  .max(1000)
  .optional();

export const FirewallSettings = z.strictObject({
  users: z
    .strictObject({ gateway: User, node: User, sandbox: User })
    .partial()
    .refine((users) => Object.keys(users).length > 0, "name at least one of gateway, node and sandbox")
    .prefault({ gateway: "pcx-gateway", sandbox: SANDBOX_UID }),
  private: listOf(AddressRange),
  reach: z.strictObject({ gateway: Destinations, node: Destinations }).prefault({}),
  record: z.string().min(1).default("/run/pcx-firewall/record.json"),
});
export type FirewallSettings = z.infer<typeof FirewallSettings>;
