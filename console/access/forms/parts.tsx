import { type ReactNode, useState } from "react";
import { Button, LinkButton } from "../../ui/button.tsx";
import { SelectField, TextArea, TextField } from "../../ui/field.tsx";
import { Problem } from "../../ui/states.tsx";
import { type Input, type Part, type Rows, rowsOf, textOf, valueAt } from "./spec.ts";

type Stored = { readonly stored?: object | undefined };

function Control({ input, stored, prefix = "" }: Stored & { input: Input; prefix?: string }): ReactNode {
  const { path, label, hint, placeholder, required, control } = input;
  const common = { name: prefix + path, label, hint, required, defaultValue: textOf(input, stored) };
  if (typeof control === "object") return <SelectField {...common} options={control} />;
  if (control === "lines") return <TextArea {...common} placeholder={placeholder} />;
  // Or the browser would fill in the token that it saved at sign-in.
  if (control === "secret") return <TextField {...common} type="password" autoComplete="new-password" />;
  return <TextField {...common} placeholder={placeholder} />;
}

function RowsControl({ part, stored }: Stored & { part: Rows }): ReactNode {
  const [initial] = useState(() => rowsOf(part, stored));
  const [ids, setIds] = useState(initial.map((_, index) => index));
  return (
    <fieldset className="rows">
      <legend>{part.label}</legend>
      {part.hint && <small>{part.hint}</small>}
      {ids.map((id) => (
        <div key={id} className="rows-row">
          {part.columns.map((input) => (
            <Control key={input.path} input={input} stored={initial[id]} prefix={`${part.path}#${id}#`} />
          ))}
          <Button onClick={() => setIds(ids.filter((other) => other !== id))}>Remove</Button>
        </div>
      ))}
      <Button onClick={() => setIds([...ids, Math.max(initial.length - 1, ...ids) + 1])}>{part.add}</Button>
    </fieldset>
  );
}

export function Parts({ of, stored, children }: Stored & { of: readonly Part[]; children?: ReactNode }): ReactNode {
  return (
    <div className="columns">
      {children}
      {of.map((part) =>
        "columns" in part ? (
          <RowsControl key={part.path} part={part} stored={stored} />
        ) : (
          <Control key={part.path} input={part} stored={stored} />
        ),
      )}
    </div>
  );
}

/** Parts that most leave alone. They are folded away, unless one has a value. */
export function FoldedParts({ title, of, stored }: Stored & { title: string; of: readonly Part[] }): ReactNode {
  return (
    <details open={of.some(({ path }) => valueAt(stored, path) !== undefined)}>
      <summary>{title}</summary>
      <Parts of={of} stored={stored} />
    </details>
  );
}

export function Submit(props: { label: string; back: string; error: Error | null; busy: boolean }): ReactNode {
  return (
    <>
      <Problem error={props.error} />
      <div className="row">
        <Button type="submit" kind="primary" busy={props.busy}>
          {props.label}
        </Button>
        <LinkButton to={props.back}>Cancel</LinkButton>
      </div>
    </>
  );
}
