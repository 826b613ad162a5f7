import type { Outbox } from "../../../mesh/outbox.ts";
import { type Failure, statusOf } from "../../../proto/failure.ts";
import type { Effect } from "../../../proto/module/declaration.ts";

const MAX_DETAIL_LENGTH = 2000;

/** One tool call. Its arguments and its reply are never logged. */
export interface CallRecord extends Partial<Failure> {
  /** Of the request that began it all. */
  readonly requestId: string;
  readonly traceId: string | undefined;
  /** A nested call's id is its parent's, a dot and a number. */
  readonly call: string;
  readonly at: string;
  readonly workspace: string;
  readonly caller: string;
  readonly tokenId: string | undefined;
  readonly subject: string | undefined;
  readonly client: string | undefined;
  /** Who made this call, if not the caller. */
  readonly sender: string | undefined;
  readonly run: string | undefined;
  readonly step: string | undefined;
  tool: string;
  module?: string;
  effect?: Effect;
  node?: string | undefined;
  /** It was part of a dry run, and was not delivered. */
  simulated?: true;
  approval?: string | undefined;
  verdict: "allowed" | "denied";
  /** A gateway, or a nested call, has logged the refusal that ended this call. It is not stored. */
  refusedBelow?: boolean | undefined;
}

/** A refusal is logged once, and is on disk before anyone is told of it. */
export function keepRecord(
  outbox: Outbox,
  record: CallRecord,
  startedAt: number,
  failure?: Failure,
): Promise<void> | undefined {
  const { refusedBelow } = record;
  const ended = Object.assign(record, {
    refusedBelow: undefined,
    verdict: failure?.code === "denied" || failure?.code === "approval_required" ? "denied" : record.verdict,
    status: failure ? statusOf(failure.code) : 200,
    code: failure?.code,
    approval: failure?.approval ?? record.approval,
    detail: failure?.detail.slice(0, MAX_DETAIL_LENGTH),
    totalMs: Math.round((performance.now() - startedAt) * 100) / 100,
  });
  if (ended.verdict === "denied" && !refusedBelow) return outbox.addDurably("refusals", ended);
  outbox.add("calls", ended);
  return undefined;
}
