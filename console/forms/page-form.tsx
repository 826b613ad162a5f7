import { type ReactNode, useRef } from "react";
import { useBeforeUnload, useBlocker, useNavigate } from "react-router";
import { useAction } from "../data/hooks.ts";
import { Button } from "../ui/button.tsx";
import { Dialog } from "../ui/dialog.tsx";
import { ErrorNotice } from "../ui/states.tsx";
import type { FormValues } from "./fields.ts";
import { Form } from "./form.tsx";

interface PageFormProps {
  /** The label of the submit button. */
  readonly label: string;
  /** Where Cancel leads. */
  readonly back: string;
  /** Gives the path of the page to go on to. */
  save(values: FormValues): Promise<string>;
  readonly children: ReactNode;
}

/** A form that is a whole page. It may hold secrets, so it keeps no draft, and asks before what was typed is lost. */
export function PageForm({ label, back, save, children }: PageFormProps): ReactNode {
  const navigate = useNavigate();
  const isUnsaved = useRef(false);
  const blocker = useBlocker(() => isUnsaved.current);
  useBeforeUnload((event) => isUnsaved.current && event.preventDefault());
  function leave(path: string): void {
    isUnsaved.current = false;
    void navigate(path);
  }
  const action = useAction(save);
  return (
    <div className="form" onInput={() => (isUnsaved.current = true)}>
      <Form onSubmit={(values) => action.mutate(values, { onSuccess: leave })}>
        {children}
        <ErrorNotice error={action.error} />
        <div className="row">
          <Button type="submit" kind="primary" busy={action.isPending}>
            {label}
          </Button>
          <Button onClick={() => leave(back)}>Cancel</Button>
        </div>
      </Form>
      {blocker.state === "blocked" && (
        <Dialog title="Leave without saving?" onClose={blocker.reset}>
          <p>What you typed here will be lost.</p>
          <div className="row end">
            <Button onClick={blocker.reset}>Stay</Button>
            <Button kind="danger" onClick={blocker.proceed}>
              Leave
            </Button>
          </div>
        </Dialog>
      )}
    </div>
  );
}
