import { type ChangeEvent, type ReactNode, useState } from "react";
import { messageOf } from "../../proto/failure.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { Button } from "../ui/button.tsx";
import { SelectField, TextArea, TextField } from "../ui/inputs.tsx";
import { controlsOf, type NamedControl, reveal, SentControls } from "./errors.ts";
import {
  type Field,
  type FormValues,
  type GroupField,
  type InputField,
  initialRows,
  initialText,
  type ListField,
  parseInput,
  readForm,
  valueAt,
  withDefaults,
} from "./fields.ts";
import { fieldFromSchema } from "./json-schema.ts";

interface FormProps<Values> {
  onSubmit(values: Values): void;
  readonly children: ReactNode;
}

/** Every form of the console. Its controls are uncontrolled, so a refresh of the page's data never undoes typing. */
export function Form({ onSubmit, children }: FormProps<FormValues>): ReactNode {
  const [sent, setSent] = useState<readonly NamedControl[]>([]);
  return (
    <form
      className="stack"
      onInvalid={({ target }) => reveal(target as Element)}
      onSubmit={(event) => {
        event.preventDefault();
        event.stopPropagation();
        const typed = [...new FormData(event.currentTarget)].filter(([, value]) => value !== "");
        setSent(controlsOf(event.currentTarget));
        onSubmit(Object.fromEntries(typed) as FormValues);
      }}
    >
      <SentControls value={sent}>{children}</SentControls>
    </form>
  );
}

interface ControlProps<Kind> {
  readonly field: Kind;
  /** The document that holds the field's first value. */
  readonly initial: unknown;
  /** The start of the control's name, inside a group or a list. */
  readonly prefix?: string;
}

function Control({ field, ...rest }: ControlProps<Field>): ReactNode {
  if ("fields" in field) return <GroupControl field={field} {...rest} />;
  if ("columns" in field) return <ListControl field={field} {...rest} />;
  return <InputControl field={field} {...rest} />;
}

function InputControl({ field, initial, prefix = "" }: ControlProps<InputField>): ReactNode {
  const { path, label, hint, placeholder, required, control } = field;
  function validate({ target }: ChangeEvent<HTMLInputElement | HTMLTextAreaElement>): void {
    try {
      // The browser takes a field of spaces as filled in, and it would then be left out.
      const isBlank = parseInput(field, target.value) === undefined && target.value !== "";
      target.setCustomValidity(required && isBlank ? "Fill in this field." : "");
    } catch (error) {
      target.setCustomValidity(messageOf(error));
    }
  }
  const common = { name: prefix + path, label, hint, required, defaultValue: initialText(field, initial) };
  if (typeof control === "object") return <SelectField {...common} options={control} />;
  const text = { ...common, placeholder, onChange: validate };
  switch (control) {
    case "lines":
      return <TextArea {...text} />;
    case "secret-lines":
      return <TextArea {...text} className="masked" />;
    case "prose":
    case "json":
      return <TextArea {...text} rows={1} className={control === "prose" ? "growing prose" : "growing"} />;
    case "integer":
    case "number":
      return <TextField {...text} type="number" step={control === "integer" ? 1 : "any"} />;
    case "secret":
      // Without `new-password`, the browser fills in the token that it saved at sign-in.
      return <TextField {...text} type="password" autoComplete="new-password" />;
    default:
      return <TextField {...text} />;
  }
}

function GroupFields({ field: { path, fields }, initial, prefix = "" }: ControlProps<GroupField>): ReactNode {
  return fields.map((field) => (
    <Control key={field.path} field={field} initial={valueAt(initial, path)} prefix={`${prefix}${path}#`} />
  ));
}

function GroupControl(props: ControlProps<GroupField>): ReactNode {
  const { path, label, hint } = props.field;
  return (
    <fieldset className="group" name={(props.prefix ?? "") + path}>
      <legend>{label}</legend>
      {hint && <small>{hint}</small>}
      <GroupFields {...props} />
    </fieldset>
  );
}

function ListControl({ field, initial, prefix = "" }: ControlProps<ListField>): ReactNode {
  const { path, label, hint, columns, addLabel, numbered } = field;
  const [rows] = useState(() => initialRows(field, initial));
  const [ids, setIds] = useState(rows.map((_, index) => index));
  return (
    <fieldset className="rows" name={prefix + path}>
      <legend>{label}</legend>
      {hint && <small>{hint}</small>}
      {ids.map((id, index) => (
        <div key={id} className="rows-row">
          {columns.map((column) => (
            <Control
              key={column.path}
              field={numbered ? { ...column, label: `${column.label} ${index + 1}` } : column}
              initial={withDefaults(columns, rows[id])}
              prefix={`${prefix}${path}#${id}#`}
            />
          ))}
          <Button onClick={() => setIds(ids.filter((other) => other !== id))}>Remove</Button>
        </div>
      ))}
      <Button onClick={() => setIds([...ids, Math.max(rows.length - 1, ...ids) + 1])}>{addLabel}</Button>
    </fieldset>
  );
}

interface FieldsProps {
  readonly of: readonly Field[];
  readonly initial?: object | undefined;
  readonly children?: ReactNode;
}

/** The fields with no layout of their own. */
export function Controls({ of, initial }: FieldsProps): ReactNode {
  return of.map((field) => <Control key={field.path} field={field} initial={initial} />);
}

export function Fields({ of, initial, children }: FieldsProps): ReactNode {
  return (
    <div className="columns">
      {children}
      <Controls of={of} initial={initial} />
    </div>
  );
}

/** Fields that few people need. They start collapsed, unless one has a value. */
export function CollapsibleFields({ title, of, initial, children }: FieldsProps & { title: string }): ReactNode {
  return (
    <details open={of.some(({ path }) => valueAt(initial, path) !== undefined)}>
      <summary>{title}</summary>
      <div className="stack">
        {children}
        <Fields of={of} initial={initial} />
      </div>
    </details>
  );
}

interface SchemaFormProps extends FormProps<JsonObject> {
  /** Read once, as `initial` is. To show another, give the form another `key`. */
  readonly schema: object;
  readonly initial?: JsonObject;
}

/** A form whose fields come from a JSON Schema. Its children go below them. */
export function SchemaForm({ schema, initial: given, onSubmit, children }: SchemaFormProps): ReactNode {
  const [field] = useState(() => fieldFromSchema(schema, "arguments"));
  const [initial] = useState(() => withDefaults([field], { arguments: given }));
  return (
    <div className="schema-form">
      <Form onSubmit={(values) => onSubmit((readForm([field], values, initial).arguments ?? {}) as JsonObject)}>
        {"fields" in field ? <GroupFields {...{ field, initial }} /> : <Control {...{ field, initial }} />}
        {children}
      </Form>
    </div>
  );
}
