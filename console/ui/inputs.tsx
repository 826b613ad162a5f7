import { type ComponentProps, type ReactNode, useId } from "react";

interface Labelled {
  readonly label: string;
  readonly hint?: ReactNode;
}

type AriaProps = { readonly id: string; readonly "aria-describedby": string | undefined };

/** Adds a label and a hint to any control. */
function LabelledControl({ label, hint, children }: Labelled & { children(aria: AriaProps): ReactNode }): ReactNode {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {children({ id, "aria-describedby": hint ? `${id}-hint` : undefined })}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

const NO_AUTOCORRECT = { autoComplete: "off", autoCapitalize: "off", spellCheck: false } as const;

export function TextField({ label, hint, ...rest }: Labelled & ComponentProps<"input">): ReactNode {
  return (
    <LabelledControl {...{ label, hint }}>
      {(aria) => <input {...aria} {...NO_AUTOCORRECT} {...rest} />}
    </LabelledControl>
  );
}

export function TextArea({ label, hint, ...rest }: Labelled & ComponentProps<"textarea">): ReactNode {
  return (
    <LabelledControl {...{ label, hint }}>
      {(aria) => <textarea rows={3} {...aria} {...NO_AUTOCORRECT} {...rest} />}
    </LabelledControl>
  );
}

type SelectProps = Labelled & ComponentProps<"select"> & { readonly options: Readonly<Record<string, string>> };

/** `options` holds each label by its value. */
export function SelectField({ label, hint, options, ...rest }: SelectProps): ReactNode {
  return (
    <LabelledControl {...{ label, hint }}>
      {(aria) => (
        <select {...aria} {...rest}>
          {Object.entries(options).map(([value, text]) => (
            <option key={value} value={value}>
              {text}
            </option>
          ))}
        </select>
      )}
    </LabelledControl>
  );
}

export function Checkbox({ label, ...rest }: { label: string } & ComponentProps<"input">): ReactNode {
  return (
    <label className="checkbox">
      <input type="checkbox" {...rest} /> {label}
    </label>
  );
}
