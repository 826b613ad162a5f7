import type { Fault } from "../http/fault.ts";
import { Ticket } from "../limits/ticket.ts";
import type { Stage } from "./stage.ts";

export const checkBreaker: Stage = (context, { breakers }) => {
  const document = context.permit.connection?.document;
  if (!document?.breaker) return undefined;
  return breakers.whyOpen(document) ?? (context.options.isDryRun ? undefined : breakers.watch(document, context));
};

export const admit: Stage = (context, { limiters }) => {
  const { limits } = context.permit;
  if (limits.length === 0 || context.options.isDryRun) return undefined;

  let outcome: { fault: Fault | undefined } | undefined;
  let settle = (fault: Fault | undefined): void => {
    outcome = { fault };
  };
  const ticket = new Ticket(limiters.for(limits), {
    onAdmitted(waitedMs) {
      if (waitedMs > 0) context.record.queuedMs = Math.round(waitedMs);
      settle(undefined);
    },
    fail: (fault) => settle(fault),
  });
  context.onFinish(() => ticket.release());
  ticket.acquire();
  return outcome ? outcome.fault : new Promise((resolve) => (settle = resolve));
};
