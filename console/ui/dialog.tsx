import {
  createContext,
  Fragment,
  type ReactNode,
  useContext,
  useEffect,
  useId,
  useLayoutEffect,
  useRef,
  useState,
} from "react";
import { useAction } from "../data/hooks.ts";
import type { FormValues } from "../forms/fields.ts";
import { Form } from "../forms/form.tsx";
import { Button, type ButtonKind } from "./button.tsx";
import { ErrorNotice, Notice } from "./states.tsx";

interface DialogProps {
  readonly title: string;
  /** A change is in flight. Escape would not call it back, so it does not close the dialog. */
  readonly busy?: boolean;
  onClose(): void;
  readonly children?: ReactNode;
}

/** A modal that is open while it is mounted. The browser traps the focus in it, and Escape closes it. */
export function Dialog({ title, busy, onClose, children }: DialogProps): ReactNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Closing it before it is removed gives the focus back to what opened it.
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose} onCancel={(event) => busy && event.preventDefault()}>
      <div className="stack">
        <h2 id={id}>{title}</h2>
        {children}
      </div>
    </dialog>
  );
}

export interface DialogState {
  /** The page no longer offers what the dialog was opened for. */
  readonly isStale: boolean;
  onClose(): void;
}

interface OpenDialog {
  /** Names the button, and what it was offering. */
  readonly opener: string;
  readonly isStale: boolean;
  render(state: DialogState): ReactNode;
}

const SetDialog = createContext<(change: (open?: OpenDialog) => OpenDialog | undefined) => void>(() => {});

/** Holds the open dialog outside the page, so that a refresh of the page's data can neither change nor remove it. */
export function DialogHost({ children }: { children: ReactNode }): ReactNode {
  const [open, setOpen] = useState<OpenDialog>();
  const onClose = (): void => setOpen((now) => (now?.opener === open?.opener ? undefined : now));
  return (
    <SetDialog value={setOpen}>
      {children}
      <Fragment key={open?.opener}>{open?.render({ isStale: open.isStale, onClose })}</Fragment>
    </SetDialog>
  );
}

interface DialogButtonProps {
  readonly label: string;
  readonly kind?: ButtonKind;
  /** What it acts on. An open dialog goes stale when this or the label changes, or the button leaves the page. */
  readonly about: string;
  /** The dialog keeps the function that was given at the click. */
  children(state: DialogState): ReactNode;
}

export function DialogButton({ label, kind, about, children: render }: DialogButtonProps): ReactNode {
  const setDialog = useContext(SetDialog);
  const opener = `${useId()} ${label} ${about}`;
  useEffect(
    () => () => setDialog((open) => (open?.opener === opener ? { ...open, isStale: true } : open)),
    [opener, setDialog],
  );
  return (
    <Button kind={kind} onClick={() => setDialog(() => ({ opener, render, isStale: false }))}>
      {label}
    </Button>
  );
}

interface DialogActionsProps extends DialogState {
  /** The label of the submit button. */
  readonly confirm: string;
  readonly kind?: ButtonKind;
  readonly action: { readonly error: Error | null; readonly isPending: boolean };
}

/** The end of a dialog's form: what went wrong, and its buttons. */
export function DialogActions({ confirm, kind, action, isStale, onClose }: DialogActionsProps): ReactNode {
  // The page may show the dialog's own change before its reply has come.
  const isOvertaken = isStale && !action.isPending;
  return (
    <>
      <ErrorNotice error={action.error} />
      {isOvertaken && (
        <div role="alert">
          <Notice tone="warn">This has changed since you opened the dialog. Close it to see how it stands now.</Notice>
        </div>
      )}
      <div className="row end">
        <Button busy={action.isPending} onClick={onClose}>
          {isOvertaken ? "Close" : "Cancel"}
        </Button>
        <Button type="submit" kind={kind === "danger" ? kind : "primary"} busy={action.isPending || isStale}>
          {confirm}
        </Button>
      </div>
    </>
  );
}

interface ActionProps {
  /** The label of the button that opens the dialog. */
  readonly label: string;
  readonly kind?: ButtonKind;
  readonly title: string;
  /** The label of the submit button. Default: `label`. */
  readonly confirm?: string;
  /** Of what it acts on, if the person should look again when that changes. */
  readonly revision?: string | number | undefined;
  act(values: FormValues): Promise<unknown>;
  /** What will happen, and any fields. */
  readonly children?: ReactNode;
}

/** A button that asks before it acts. Its dialog shows and does what was offered at the click, or nothing. */
export function ActionButton(props: ActionProps): ReactNode {
  const { label, kind, title, revision } = props;
  return (
    <DialogButton label={label} kind={kind} about={`${title} ${revision}`}>
      {(state) => <ActionDialog {...props} {...state} />}
    </DialogButton>
  );
}

function ActionDialog(props: ActionProps & DialogState): ReactNode {
  const { label, kind, title, confirm = label, act, isStale, onClose, children } = props;
  const action = useAction(act);
  return (
    <Dialog title={title} busy={action.isPending} onClose={onClose}>
      <Form onSubmit={(values) => isStale || action.mutate(values, { onSuccess: onClose })}>
        {children}
        <DialogActions {...{ confirm, kind, action, isStale, onClose }} />
      </Form>
    </Dialog>
  );
}
