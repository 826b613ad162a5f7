import { type ReactNode, useState } from "react";
import type { RunSummary, Workflow } from "../../client/index.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { api } from "../data/api.ts";
import { useAction } from "../data/hooks.ts";
import { useWorkflow } from "../data/queries.ts";
import { useMay, useSession } from "../data/session.ts";
import { SchemaForm } from "../forms/form.tsx";
import { Button } from "../ui/button.tsx";
import { Dialog } from "../ui/dialog.tsx";
import { ErrorNotice, Loaded } from "../ui/states.tsx";

interface StartProps {
  readonly workflow: Workflow;
  readonly dry?: boolean;
  onStarted?(run: RunSummary): void;
}

/** Hidden from anyone who may not start such a run. */
export function StartButton(props: StartProps): ReactNode {
  const { workflow, dry } = props;
  const [isOpen, setOpen] = useState(false);
  const mayUse = useMay()("workflows", workflow.name);
  const { can } = useSession();
  if (dry ? !mayUse && !can.approve : !mayUse || workflow.status !== "active") return null;
  return (
    <>
      <Button kind={dry ? "plain" : "primary"} onClick={() => setOpen(true)}>
        {dry ? "Dry run" : "Start"}
      </Button>
      {isOpen && <StartDialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

function StartDialog({ workflow, dry, onStarted, onClose }: StartProps & { onClose(): void }): ReactNode {
  const { name, active, latest } = workflow;
  const version = useWorkflow(name, dry ? latest : active);
  // The idempotency key: if the reply is lost, a retry returns the same run.
  const [attempt] = useState(() => crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const start = useAction((inputs: JsonObject) => api.runs.start(name, { inputs, dry, idempotencyKey: attempt }));
  function started(run: RunSummary): void {
    onClose();
    onStarted?.(run);
  }
  return (
    <Dialog title={dry ? `Dry run of ${name}` : `Start ${name}`} onClose={onClose}>
      <p className="muted">
        {dry
          ? `Version ${latest} is rehearsed. Reads are real, and made with your rights. Nothing is changed or sent outside.`
          : `Version ${active} runs, and its calls are real.`}
      </p>
      <Loaded from={version}>
        {({ inputs }) => (
          <SchemaForm schema={inputs} onSubmit={(values) => start.mutate(values, { onSuccess: started })}>
            <ErrorNotice error={start.error} />
            <div className="row end">
              <Button onClick={onClose}>Cancel</Button>
              <Button type="submit" kind="primary" busy={start.isPending}>
                {dry ? "Start dry run" : "Start run"}
              </Button>
            </div>
          </SchemaForm>
        )}
      </Loaded>
    </Dialog>
  );
}
