import { MAX_TIMER_MS } from "../../proto/units.ts";
import { DEADLINE_PASSED, grpcTimeoutIn } from "../http/grpc.ts";
import type { Stage } from "./stage.ts";

/** Ends a gRPC call at its deadline, wherever it is by then. One too far off for a timer is left to the upstream. */
export const keepDeadline: Stage = (context) => {
  const timeoutMs = context.isGrpc ? grpcTimeoutIn(context.request.headers) : undefined;
  if (timeoutMs === undefined || timeoutMs > MAX_TIMER_MS) return undefined;
  const now = performance.now();
  context.deadline = (context.request.arrivedAt ?? now) + timeoutMs;
  if (context.deadline <= now) return DEADLINE_PASSED;
  const timer = setTimeout(() => context.fail(DEADLINE_PASSED), context.deadline - now);
  context.onFinish(() => clearTimeout(timer));
  return undefined;
};
