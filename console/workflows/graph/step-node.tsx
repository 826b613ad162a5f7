import type { Node, NodeProps } from "@xyflow/react";
import { memo, type ReactNode } from "react";
import type { Status } from "../../../proto/workflow/api.ts";
import { formatCount } from "../../ui/format.ts";
import { describeStep, durationOf, type StepView, toneOfStep } from "../steps.ts";

/** A symbol for each status, so that it is never told by colour alone. */
const MARKS: Readonly<Record<Status, string>> = {
  pending: "",
  running: "",
  waiting: "…",
  succeeded: "✓",
  failed: "✕",
  skipped: "–",
  simulated: "≈",
  cancelled: "–",
  outcome_unknown: "?",
};

export type StepNode = Node<{ step: StepView; isSelected: boolean }, "step">;

const StepBox = memo(function StepBox({ step, isSelected }: StepNode["data"]): ReactNode {
  const { id, status, items } = step;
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
      <small>{items ? `${formatCount(items.ended)}/${formatCount(items.count)}` : durationOf(step)}</small>
      <small className="does">{describeStep(step)}</small>
    </button>
  );
});

export const nodeTypes = { step: ({ data }: NodeProps<StepNode>): ReactNode => <StepBox {...data} /> };
