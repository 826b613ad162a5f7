import { type ReactNode, useRef } from "react";
import { useLabelledError } from "../forms/errors.ts";
import type { Tone } from "./badge.tsx";

export function Empty(props: { title: string; action?: ReactNode; children?: ReactNode }): ReactNode {
  return (
    <div className="empty">
      <strong>{props.title}</strong>
      {props.children && <p className="muted">{props.children}</p>}
      {props.action}
    </div>
  );
}

export function Notice({ tone = "neutral", children }: { tone?: Tone; children: ReactNode }): ReactNode {
  return <div className={`notice ${tone}`}>{children}</div>;
}

/** Renders nothing if there is no error. Inside a form, it names fields by their labels. */
export function ErrorNotice({ error }: { error: { readonly message: string } | null | undefined }): ReactNode {
  return error && <ErrorText message={error.message} />;
}

function ErrorText({ message }: { message: string }): ReactNode {
  const notice = useRef<HTMLDivElement>(null);
  return (
    <div ref={notice} className="notice bad" role="alert">
      {useLabelledError(message, notice)}
    </div>
  );
}

interface LoadedProps<T> {
  readonly from: { readonly data: T | undefined; readonly error: Error | null };
  children(data: T): ReactNode;
}

/** Renders a query's data once it has loaded. If a refetch fails, the error shows above the stale data. */
export function Loaded<T>({ from: { data, error }, children }: LoadedProps<T>): ReactNode {
  return (
    <>
      <ErrorNotice error={error} />
      {data !== undefined ? children(data) : !error && <p className="loading muted">Loading…</p>}
    </>
  );
}
