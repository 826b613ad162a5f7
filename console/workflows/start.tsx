import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { RunSummary, Workflow } from "../../client/index.ts";
import { stringifyJson } from "../../proto/json.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { api } from "../data/api.ts";
import { useDraft } from "../data/draft.ts";
import { useAction } from "../data/hooks.ts";
import { useWorkflow } from "../data/queries.ts";
import { useMay, useSession } from "../data/session.ts";
import { escapeKey, valueAt } from "../forms/fields.ts";
import { SchemaForm } from "../forms/form.tsx";
import { Json } from "../ui/code.tsx";
import { Dialog, DialogActions, DialogButton, type DialogState } from "../ui/dialog.tsx";
import { Loaded, Notice } from "../ui/states.tsx";
import { runPath } from "./steps.ts";

interface StartProps {
  readonly workflow: Workflow;
  readonly dry?: boolean;
  onStarted?(run: RunSummary): void;
}

/** Hidden from anyone who may not start such a run. */
export function StartButton(props: StartProps): ReactNode {
  const { workflow, dry } = props;
  const mayUse = useMay()("workflows", workflow.name);
  const { can } = useSession();
  if (dry ? !mayUse && !can.approve : !mayUse || workflow.status !== "active") return null;
  const version = dry ? workflow.latest : workflow.active;
  return (
    <DialogButton
      label={dry ? "Dry run" : "Start"}
      kind={dry ? "plain" : "primary"}
      about={`${workflow.name} ${version}`}
    >
      {(state) => <StartDialog {...props} {...state} version={version} />}
    </DialogButton>
  );
}

/** A run that an earlier try started, whose reply was lost. */
interface EarlierRun {
  readonly id: string;
  readonly inputs: JsonObject;
}

function newKey(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** The host takes null for "left out", and would run with a default that the form does not show. */
function refuseHiddenDefaults(inputs: JsonObject, schema: object): void {
  for (const [name, value] of Object.entries(inputs)) {
    if (value === null && (valueAt(schema, `properties.${escapeKey(name)}.default`) ?? null) !== null)
      throw new Error(`inputs.${name}: null would run with the default; give the value that you mean`);
  }
}

function isAsTyped({ inputs }: EarlierRun, typed: JsonObject): boolean {
  return Object.entries(inputs).every(
    ([name, value]) => stringifyJson(value) === stringifyJson(valueAt(typed, escapeKey(name)) ?? null),
  );
}

function StartDialog(props: StartProps & DialogState & { version: number | undefined }): ReactNode {
  const { workflow, dry, version, onStarted, isStale, onClose } = props;
  const { name } = workflow;
  const detail = useWorkflow(name, version);
  // The key is kept until a reply is seen, so that a retry finds the same run, from a dialog opened later too.
  const [unanswered, setUnanswered] = useDraft(`start ${name} ${dry ? "dry" : "real"}`);
  const [inherited] = useState(unanswered);
  const [earlier, setEarlier] = useState<EarlierRun>();
  const start = useAction(async (inputs: JsonObject) => {
    refuseHiddenDefaults(inputs, detail.data?.inputs ?? {});
    const idempotencyKey = unanswered || newKey();
    setUnanswered(() => idempotencyKey);
    const run = await api.runs.start(name, { inputs, dry, version, idempotencyKey });
    if (!run.replayed) return { run };
    const other = { id: run.id, inputs: (await api.runs.values(run.id)).inputs as JsonObject };
    // In a new dialog, the same inputs may be meant for a second run.
    return idempotencyKey !== inherited && isAsTyped(other, inputs) ? { run } : { run, other };
  });
  function submit(inputs: JsonObject): void {
    if (isStale) return;
    start.mutate(inputs, {
      onSuccess({ run, other }) {
        setUnanswered(() => "");
        if (other) return setEarlier(other);
        onClose();
        onStarted?.(run);
      },
    });
  }
  const confirm = dry ? "Start dry run" : earlier ? "Start another run" : "Start run";
  return (
    <Dialog title={dry ? `Dry run of ${name}` : `Start ${name}`} busy={start.isPending} onClose={onClose}>
      <p className="muted">
        {dry
          ? `Version ${version} is rehearsed. Reads are real, and made with your rights. Nothing is changed or sent outside.`
          : `Version ${version} runs, and its calls are real.`}
      </p>
      <Loaded from={detail}>
        {({ inputs }) => (
          <SchemaForm schema={inputs} onSubmit={submit}>
            {earlier && <EarlierRunNotice {...earlier} />}
            <DialogActions {...{ confirm, isStale, onClose }} action={start} />
          </SchemaForm>
        )}
      </Loaded>
    </Dialog>
  );
}

function EarlierRunNotice({ id, inputs }: EarlierRun): ReactNode {
  return (
    <div className="stack" role="alert">
      <Notice tone="warn">
        Your earlier try did start a run, with the inputs below. No other has been started.{" "}
        <Link to={runPath(id)}>Open that run</Link>
      </Notice>
      <Json value={inputs} />
    </div>
  );
}
