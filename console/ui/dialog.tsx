import { type ReactNode, useId, useLayoutEffect, useRef, useState } from "react";
import { useAction } from "../data/hooks.ts";
import type { FormValues } from "../forms/fields.ts";
import { Form } from "../forms/form.tsx";
import { Button, type ButtonKind } from "./button.tsx";
import { ErrorNotice } from "./states.tsx";

interface DialogProps {
  readonly title: string;
  onClose(): void;
  readonly children?: ReactNode;
}

/** A modal that is open while it is mounted. The browser traps the focus in it, and Escape closes it. */
export function Dialog({ title, onClose, children }: DialogProps): ReactNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Closing it before it is removed gives the focus back to what opened it.
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose}>
      <div className="stack">
        <h2 id={id}>{title}</h2>
        {children}
      </div>
    </dialog>
  );
}

interface ActionProps {
  /** The label of the button that opens the dialog. */
  readonly label: string;
  readonly kind?: ButtonKind;
  readonly title: string;
  /** The label of the submit button. Default: `label`. */
  readonly confirm?: string;
  act(values: FormValues): Promise<unknown>;
  /** What will happen, and any fields. */
  readonly children?: ReactNode;
}

/** A button that asks before it acts. The dialog stays open to show a failure. */
export function ActionButton(props: ActionProps): ReactNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <Button kind={props.kind} onClick={() => setOpen(true)}>
        {props.label}
      </Button>
      {isOpen && <ActionDialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

function ActionDialog({
  label,
  kind,
  title,
  confirm = label,
  act,
  onClose,
  children,
}: ActionProps & DialogProps): ReactNode {
  const action = useAction(act);
  return (
    <Dialog title={title} onClose={onClose}>
      <Form onSubmit={(values) => action.mutate(values, { onSuccess: onClose })}>
        {children}
        <ErrorNotice error={action.error} />
        <div className="row end">
          <Button onClick={onClose}>Cancel</Button>
          <Button type="submit" kind={kind === "danger" ? "danger" : "primary"} busy={action.isPending}>
            {confirm}
          </Button>
        </div>
      </Form>
    </Dialog>
  );
}
