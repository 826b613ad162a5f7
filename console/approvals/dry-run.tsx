import type { ReactNode } from "react";
import { Link } from "react-router";
import type { WorkflowDetail } from "../../client/index.ts";
import { stringifyJson } from "../../proto/json.ts";
import { isObject } from "../../proto/module/json.ts";
import type { OutlineStep } from "../../proto/workflow/api.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { useRun, useWorkflow } from "../data/queries.ts";
import { Badge, Status } from "../ui/badge.tsx";
import { Section } from "../ui/page.tsx";
import { Loaded } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { StartButton } from "../workflows/start.tsx";
import { describeStep, hasFailed, runPath, toneOfStep } from "../workflows/steps.ts";
import { Arguments } from "./asks.tsx";

const SHOWN_STEPS = 20;
const SHOWN_INPUT_LENGTH = 2000;
const SEARCHED_RUNS = 10;
const OUTCOMES: Readonly<Record<string, string>> = { simulated: "would happen", succeeded: "done" };

export function DryRun({ name }: { name: string }): ReactNode {
  const workflow = useWorkflow(name);
  return (
    <Section
      title="Dry run"
      description="A rehearsal, in which nothing is changed or sent outside."
      actions={workflow.data && <StartButton workflow={workflow.data} dry />}
    >
      <Loaded from={workflow}>{(detail) => <Latest of={detail} />}</Loaded>
    </Section>
  );
}

function Latest({ of: { name, latest, versions } }: { of: WorkflowDetail }): ReactNode {
  const runs = useRead(["dry runs", name], () => api.runs.list({ workflow: name, dry: true, limit: SEARCHED_RUNS }));
  // Skips the runs of a deleted workflow of the same name, whose version numbers were the same.
  const since = versions.at(-1)?.addedAt ?? "";
  return (
    <Loaded from={runs}>
      {({ items }) => {
        const run = items.find(({ version, startedAt }) => version === latest && startedAt >= since);
        return run ? <DryRunResult id={run.id} /> : <p className="muted">This version has had no dry run yet.</p>;
      }}
    </Loaded>
  );
}

/** The arguments that a simulated call would have sent. Long ones show only on the step's own page. */
function SimulatedInput({ run, step }: { run: string; step: string }): ReactNode {
  const { data } = useRead(["unsent", run, step], () => api.runs.get(run, { step }), { everyMs: false });
  const input = data?.steps[step]?.input;
  return isObject(input) && stringifyJson(input).length <= SHOWN_INPUT_LENGTH && <Arguments of={input} />;
}

function DryRunResult({ id }: { id: string }): ReactNode {
  const outcome = (step: OutlineStep): ReactNode => (
    <li key={step.id}>
      <div className="row">
        <Link to={runPath(id, step.id)}>{step.id}</Link>
        <Badge tone={toneOfStep(step.status)}>{OUTCOMES[step.status] ?? step.status}</Badge>
      </div>
      <p className="muted lines">{step.error?.detail ?? describeStep(step)}</p>
      {step.kind === "tool" && step.status === "simulated" && !step.items && <SimulatedInput run={id} step={step.id} />}
    </li>
  );
  return (
    <Loaded from={useRun(id)}>
      {({ status, startedBy, startedAt, steps }) => (
        <div className="card stack">
          <p>
            <Status of={status} /> Started by {startedBy} <Time at={startedAt} />.{" "}
            <Link to={runPath(id)}>{steps.length > SHOWN_STEPS ? `See all ${steps.length} steps` : "See the run"}</Link>
          </p>
          <ul className="asks">
            {steps
              .toSorted((a, b) => Number(hasFailed(b)) - Number(hasFailed(a)))
              .slice(0, SHOWN_STEPS)
              .map(outcome)}
          </ul>
        </div>
      )}
    </Loaded>
  );
}
