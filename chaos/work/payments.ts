/** Requests that a `confirm` rule holds. The harness approves at most one question for each payment. */
import type { Client } from "../../client/index.ts";
import { heldRequestOf } from "../../proto/api/held-request.ts";
import type { Fleet } from "../fleet/fleet.ts";
import { TIERS } from "../fleet/names.ts";
import type { History } from "../history.ts";

export const BANK = "bank";
const COPIES_AT_EACH_GATEWAY = 2;
const CHANGED = " changed";

export function pay(fleet: Fleet, gateway: (typeof TIERS.gateway)[number], payment: string): Promise<Response> {
  return fleet.post(gateway, `/c/${BANK}/payments`, payment);
}

/** Copies race for the one yes at every gateway, beside a changed body. They are then sent again, as a client is told to. */
export async function sendPayment(fleet: Fleet, history: History, payment: string): Promise<void> {
  const bodies = [...Array<string>(COPIES_AT_EACH_GATEWAY).fill(payment), payment + CHANGED];
  for (let round = 0; round < 2; round++) {
    const sending = TIERS.gateway.flatMap((gateway) => bodies.map((body) => pay(fleet, gateway, body)));
    for (const outcome of await Promise.allSettled(sending))
      if (outcome.status === "fulfilled" && outcome.value.status === 403) history.unpaidCopies++;
  }
}

export async function decidePayments({ approvals }: Client, { payments }: History): Promise<void> {
  const deciding = (await approvals.list({ kind: "request" })).map((approval) => {
    const { id } = approval;
    const payment = heldRequestOf(approval)?.body as string;
    if (!payment.endsWith(CHANGED)) payments[payment] ??= { approval: id, approvedAt: Date.now() };
    return payments[payment]?.approval === id ? approvals.approve(id) : approvals.reject(id);
  });
  await Promise.allSettled(deciding);
}
