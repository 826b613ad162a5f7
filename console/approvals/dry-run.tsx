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
import { Loaded, Notice } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { StartButton } from "../workflows/start.tsx";
import { describeStep, hasFailed, keyOf, runPath, toneOfStep } from "../workflows/steps.ts";
import { Arguments } from "./asks.tsx";
import { capitalize } from "./describe.ts";

const SHOWN_STEPS = 20;
const SHOWN_INPUT_LENGTH = 2000;
const SEARCHED_RUNS = 10;
const OUTCOMES: Readonly<Record<string, string>> = { simulated: "would happen", succeeded: "done" };

export function DryRun({ name, version }: { name: string; version: number | undefined }): ReactNode {
  const workflow = useWorkflow(name, version);
  return (
    <Section
      title="Dry run"
      description="A rehearsal, in which nothing is changed or sent outside. What needs a real reply stands as it was written."
      actions={workflow.data && <StartButton workflow={workflow.data} dry />}
    >
      <Loaded from={workflow}>{(detail) => <LastDryRun of={detail} />}</Loaded>
    </Section>
  );
}

function LastDryRun({ of: { name, version, versions } }: { of: WorkflowDetail }): ReactNode {
  const runs = useRead(["dry runs", name], () => api.runs.list({ workflow: name, dry: true, limit: SEARCHED_RUNS }));
  // Skips the runs of a deleted workflow of the same name, whose version numbers were the same.
  const since = versions.find(({ number }) => number === version)?.addedAt ?? "";
  return (
    <Loaded from={runs}>
      {({ items }) => {
        const run = items.find((each) => each.version === version && each.startedAt >= since);
        return run ? <DryRunResult id={run.id} /> : <p className="muted">Version {version} has had no dry run yet.</p>;
      }}
    </Loaded>
  );
}

/** What the step's first call would have sent, and what would hold it up. Long arguments show only on its own page. */
function SimulatedCall({ run, step: { id, items, until } }: { run: string; step: OutlineStep }): ReactNode {
  const key = keyOf(id, items?.begun ? { item: 0 } : {});
  const { data } = useRead(["unsent", run, key], () => api.runs.get(run, { step: key }), { everyMs: false });
  const shown = data?.steps[key];
  const { input, log = [] } = shown?.rounds?.[0] ?? shown ?? {};
  return (
    <div className="stack">
      {items && <p className="muted">For each of {items.count} items. The first:</p>}
      {until && (
        <p className="muted">
          Again and again, until <code>{until}</code>. The first round:
        </p>
      )}
      {isObject(input) && stringifyJson(input).length <= SHOWN_INPUT_LENGTH && <Arguments of={input} />}
      {log
        .filter(({ level }) => level === "warn" || input === undefined)
        .map(({ message }) => (
          <Notice key={message} tone="warn">
            {capitalize(message)}.
          </Notice>
        ))}
    </div>
  );
}

function DryRunResult({ id }: { id: string }): ReactNode {
  const outcome = (step: OutlineStep): ReactNode => (
    <li key={step.id}>
      <div className="row">
        <Link to={runPath(id, step.id)}>{step.id}</Link>
        <Badge tone={toneOfStep(step.status)}>{OUTCOMES[step.status] ?? step.status}</Badge>
      </div>
      <p className="muted lines">{step.error?.detail ?? describeStep(step)}</p>
      {step.kind === "tool" && step.status === "simulated" && <SimulatedCall run={id} step={step} />}
    </li>
  );
  return (
    <Loaded from={useRun(id)}>
      {({ status, version, startedBy, startedAt, steps }) => (
        <div className="card stack">
          <p>
            <Status of={status} /> Version {version}, started by {startedBy} <Time at={startedAt} />.{" "}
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
