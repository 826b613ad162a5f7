/** The console's own controls, as rjsf's fields and templates. */
import type { FormProps } from "@rjsf/core";
import type { FieldProps, ObjectFieldTemplateProps } from "@rjsf/utils";
import type { ChangeEvent, ReactNode } from "react";
import { messageOf } from "../../proto/failure.ts";
import { stringifyJson } from "../../proto/json.ts";
import { markNumbers, unmarkNumbers } from "../../proto/json-marks.ts";
import { Button } from "../ui/button.tsx";
import { SelectField, TextArea, TextField } from "../ui/field.tsx";
import { numberIn, parseTyped } from "./typed.ts";

const JSON_HINTS: Readonly<Record<string, string>> = {
  object: 'JSON, such as {"name": "value"}.',
  array: 'JSON, such as ["one", "two"].',
  any: "JSON, or plain text.",
};

function labelOf({ fieldPathId: { path }, required }: Pick<FieldProps, "fieldPathId" | "required">): string {
  const last = path.at(-1) ?? "arguments";
  return typeof last === "number" ? `${path.at(-2)} ${last + 1}` : required ? `${last} (required)` : last;
}

function Scalar(props: FieldProps): ReactNode {
  const { schema, uiSchema, required, disabled, onChange, fieldPathId } = props;
  const formData = unmarkNumbers(props.formData);
  const common = { label: labelOf(props), hint: schema.description, required, disabled };
  const change = (value: unknown): void => onChange(markNumbers(value), fieldPathId.path);
  const choices = unmarkNumbers(schema.enum) ?? (schema.type === "boolean" ? [true, false] : undefined);
  if (choices) {
    // Keys that are not numbers keep their order.
    const options = { "": "", ...Object.fromEntries(choices.map((choice) => [`=${choice}`, String(choice)])) };
    const choose = (key: string): void => change(choices.find((choice) => `=${choice}` === key));
    const value = formData === undefined ? "" : `=${formData}`;
    return <SelectField {...common} options={options} value={value} onChange={({ target }) => choose(target.value)} />;
  }
  const isNumber = schema.type !== "string";
  const typed = ({ target: { value } }: ChangeEvent<HTMLInputElement | HTMLTextAreaElement>): void =>
    change(value === "" ? undefined : isNumber ? numberIn(value) : value);
  const control = { ...common, defaultValue: formData?.toString(), onChange: typed };
  if (uiSchema?.["ui:options"]?.secret) return <TextField {...control} type="password" autoComplete="new-password" />;
  if (isNumber) return <TextField {...control} type="number" step={schema.type === "integer" ? 1 : "any"} />;
  return <TextArea {...control} rows={1} className="growing prose" />;
}

function JsonText(props: FieldProps): ReactNode {
  const { schema, uiSchema, formData, required, onChange, fieldPathId } = props;
  const kind = String(uiSchema?.["ui:options"]?.kind);
  function typed({ target }: ChangeEvent<HTMLTextAreaElement>): void {
    try {
      onChange(markNumbers(parseTyped(target.value, kind === "any")), fieldPathId.path);
      target.setCustomValidity("");
    } catch (error) {
      target.setCustomValidity(messageOf(error));
    }
  }
  const hint = [schema.description, JSON_HINTS[kind]].filter(Boolean).join(" ");
  const defaultValue = stringifyJson(unmarkNumbers(formData));
  const control = { label: labelOf(props), hint, required, defaultValue, onChange: typed };
  return <TextArea {...control} rows={1} className="growing" />;
}

type GroupProps = Pick<FieldProps, "fieldPathId" | "required" | "schema"> & { readonly children: ReactNode };

function Group({ children, ...props }: GroupProps): ReactNode {
  if (props.fieldPathId.path.length === 0) return <div className="stack">{children}</div>;
  return (
    <fieldset className="group">
      <legend>{labelOf(props)}</legend>
      {props.schema.description && <small>{props.schema.description}</small>}
      {children}
    </fieldset>
  );
}

export const fields = { scalar: Scalar, json: JsonText };

export const templates: FormProps["templates"] = {
  FieldTemplate: ({ children }) => children,
  ObjectFieldTemplate: (props: ObjectFieldTemplateProps) => (
    <Group {...props}>{props.properties.map(({ content }) => content)}</Group>
  ),
  ArrayFieldTemplate: (props) => (
    <Group {...props}>
      {props.items}
      <div>
        <Button onClick={props.onAddClick}>Add to {props.fieldPathId.path.at(-1)}</Button>
      </div>
    </Group>
  ),
  ArrayFieldItemTemplate: ({ children, buttonsProps }) => (
    <div className="group-item">
      {children}
      <Button kind="quiet" onClick={buttonsProps.onRemoveItem}>
        Remove
      </Button>
    </div>
  ),
};
