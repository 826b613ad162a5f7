import type { ReactNode } from "react";
import type { RunOutline } from "../../client/index.ts";
import type { Json, JsonObject } from "../../proto/module/json.ts";
import { api } from "../data/api.ts";
import { useWorkflow } from "../data/queries.ts";
import { useMay, useSession } from "../data/session.ts";
import type { FormValues } from "../forms/fields.ts";
import { parseJsonInput } from "../forms/json-schema.ts";
import { ActionButton } from "../ui/dialog.tsx";
import { TextArea } from "../ui/inputs.tsx";
import { Notice } from "../ui/states.tsx";
import { hasFailed, parseKey } from "../workflows/steps.ts";

const MAX_OUTPUT_FIELDS = 20;

export function RunActions({ run }: { run: RunOutline }): ReactNode {
  const mayUse = useMay()("workflows", run.workflow);
  const { can } = useSession();
  if (hasFailed(run)) return !run.dry && (mayUse || can.approve) && <Resume run={run} />;
  return (
    <>
      {run.held && (mayUse || can.approve) && (
        <ActionButton
          label="Release"
          kind="primary"
          title="Release this run?"
          confirm="Release run"
          act={() => api.runs.resume(run.id, {})}
        >
          <p>It goes on from the backup. If it went on in the old store since then, those calls are made again.</p>
        </ActionButton>
      )}
      {!run.endedAt && mayUse && (
        <ActionButton label="Cancel run" kind="danger" title="Cancel this run?" act={() => api.runs.cancel(run.id)}>
          <p>Its calls in flight are cut, and so are the runs that it called. What it has done stays done.</p>
        </ActionButton>
      )}
    </>
  );
}

function Resume({ run: { id, workflow, version, steps, status } }: { run: RunOutline }): ReactNode {
  const failed = steps
    .filter(hasFailed)
    .flatMap((step) => step.items?.failed.map((index) => `${step.id}[${index}]`) ?? step.id);
  const repeating = new Set(steps.filter(({ until }) => until !== undefined).map((step) => step.id));
  async function resume(typed: FormValues): Promise<void> {
    const outputs = Object.entries(typed).map(([step, text = ""]) => [step, parseJsonInput(text, false)]);
    await api.runs.resume(id, { outputs: Object.fromEntries(outputs) as JsonObject });
  }
  return (
    <ActionButton label="Resume" kind="primary" title="Resume this run?" confirm="Resume run" act={resume}>
      <p>The steps that failed are tried again. Those that succeeded are not.</p>
      <KeptVersion {...{ workflow, version }} />
      {status === "outcome_unknown" && (
        <Notice tone="warn">
          A call's reply was lost, so it may have taken effect. Check before you send it again.
        </Notice>
      )}
      <details open={status === "outcome_unknown"}>
        <summary>Take a step as done</summary>
        <div className="stack">
          {failed.slice(0, MAX_OUTPUT_FIELDS).map((step) => (
            <TextArea
              key={step}
              name={step}
              label={`Output of ${step}`}
              hint={`${repeating.has(parseKey(step)[0]) ? "A JSON list, since the step repeats" : "JSON"}. With it, the step is not sent again.`}
            />
          ))}
        </div>
      </details>
    </ActionButton>
  );
}

function KeptVersion({ workflow, version }: Pick<RunOutline, "workflow" | "version">): ReactNode {
  const active = useWorkflow(workflow).data?.active ?? version;
  const kept = `The run keeps version ${version}, with which it began.`;
  if (active === version) return <p>{kept}</p>;
  return (
    <Notice tone="warn">
      {kept} Version {active} is in force now, and its changes do not apply here. To use them, start a new run.
    </Notice>
  );
}

export function SignalButton({ run, signal }: { run: RunOutline; signal: string }): ReactNode {
  const send = async ({ payload = "" }: FormValues): Promise<void> =>
    api.runs.signal(run.id, { signal, payload: parseJsonInput(payload, true) as Json });
  return (
    useMay()("workflows", run.workflow) && (
      <ActionButton label="Send the signal" title={`Send the signal ${signal}`} confirm="Send" act={send}>
        <TextArea name="payload" label="Payload" hint="JSON, plain text or nothing." />
      </ActionButton>
    )
  );
}
