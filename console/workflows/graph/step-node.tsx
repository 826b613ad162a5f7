import type { Node, NodeProps } from "@xyflow/react";
import { memo, type ReactNode } from "react";
import { formatCount } from "../../ui/format.ts";
import {
  describeStep,
  durationOf,
  formatRounds,
  type ShownStatus,
  type StepView,
  statusOf,
  toneOfStep,
} from "../steps.ts";

/** A symbol for each status, so that it is never told by colour alone. */
const MARKS: Readonly<Record<ShownStatus, string>> = {
  pending: "",
  running: "",
  waiting: "…",
  succeeded: "✓",
  failed: "✕",
  skipped: "–",
  simulated: "≈",
  cancelled: "–",
  outcome_unknown: "?",
  approved: "✓",
  rejected: "✕",
  expired: "–",
};

export type StepNode = Node<{ step: StepView; isSelected: boolean }, "step">;

function progressOf(step: StepView): string {
  const { items, rounds } = step;
  if (items) return `${formatCount(items.ended)}/${formatCount(items.count)}`;
  return rounds ? formatRounds(rounds) : durationOf(step);
}

const StepBox = memo(function StepBox({ step, isSelected }: StepNode["data"]): ReactNode {
  const { id } = step;
  const status = statusOf(step);
  return (
    <button
      type="button"
      className={`step ${toneOfStep(status)} is-${status}`}
      data-step={id}
      title={`${id}: ${describeStep(step)}`}
      aria-current={isSelected}
      tabIndex={isSelected ? 0 : -1}
    >
      {status && <span className="mark" data-mark={MARKS[status]} />}
      <strong>{id}</strong>
      <span className="unseen">{status?.replace("_", " ")}</span>
      <small>{progressOf(step)}</small>
      <small className="does">{describeStep(step)}</small>
    </button>
  );
});

export const nodeTypes = { step: ({ data }: NodeProps<StepNode>): ReactNode => <StepBox {...data} /> };
