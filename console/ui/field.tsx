import { type ComponentProps, type ReactNode, useId } from "react";

interface Labelled {
  readonly label: string;
  readonly hint?: ReactNode;
}

type Wiring = { readonly id: string; readonly "aria-describedby": string | undefined };

/** A label and a hint round any control. */
function Field({ label, hint, children }: Labelled & { children(wiring: Wiring): ReactNode }): ReactNode {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {children({ id, "aria-describedby": hint ? `${id}-hint` : undefined })}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

const AS_TYPED = { autoComplete: "off", autoCapitalize: "off", spellCheck: false } as const;

export function TextField({ label, hint, ...rest }: Labelled & ComponentProps<"input">): ReactNode {
  return <Field {...{ label, hint }}>{(wiring) => <input {...wiring} {...AS_TYPED} {...rest} />}</Field>;
}

export function TextArea({ label, hint, ...rest }: Labelled & ComponentProps<"textarea">): ReactNode {
  return <Field {...{ label, hint }}>{(wiring) => <textarea rows={3} {...wiring} {...AS_TYPED} {...rest} />}</Field>;
}

type SelectProps = Labelled & ComponentProps<"select"> & { readonly options: Readonly<Record<string, string>> };

/** `options` holds each label by its value. */
export function SelectField({ label, hint, options, ...rest }: SelectProps): ReactNode {
  return (
    <Field {...{ label, hint }}>
      {(wiring) => (
        <select {...wiring} {...rest}>
          {Object.entries(options).map(([value, text]) => (
            <option key={value} value={value}>
              {text}
            </option>
          ))}
        </select>
      )}
    </Field>
  );
}

export function Checkbox({ label, ...rest }: { label: string } & ComponentProps<"input">): ReactNode {
  return (
    <label className="checkbox">
      <input type="checkbox" {...rest} /> {label}
    </label>
  );
}

/** What was typed, by each control's `name`. An empty one is left out. */
export type Values = Readonly<Record<string, string | undefined>>;

export function Form({ onSubmit, children }: { onSubmit(values: Values): void; children: ReactNode }): ReactNode {
  return (
    <form
      className="stack"
      onSubmit={(event) => {
        event.preventDefault();
        event.stopPropagation();
        const typed = [...new FormData(event.currentTarget)].filter(([, value]) => value !== "");
        onSubmit(Object.fromEntries(typed) as Values);
      }}
    >
      {children}
    </form>
  );
}
