import "./forms.css";
// The index of the package imports a validator that is not installed.
import Form from "@rjsf/core/lib/components/Form.js";
import type { ValidatorType } from "@rjsf/utils";
import { type ReactNode, useState } from "react";
import { markNumbers, unmarkNumbers } from "../../proto/json-marks.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { fields, templates } from "./fields.tsx";
import { formable } from "./formable.ts";

/** The server validates. rjsf's own validator compiles code, which the content security policy forbids. */
const LEFT_TO_THE_SERVER: ValidatorType = {
  validateFormData: () => ({ errors: [], errorSchema: {} }),
  isValid: () => true,
  rawValidation: () => ({}),
};
const ONLY_STATED_DEFAULTS = { emptyObjectFields: "skipEmptyDefaults", requiredBooleanDefault: "skip" } as const;

interface SchemaFormProps {
  /** Both are read once, so that a refresh of the page's data never undoes typing. */
  readonly schema: object;
  readonly initial?: JsonObject;
  onSubmit(values: JsonObject): void;
  /** Below the fields: any error, and the buttons. */
  readonly children: ReactNode;
}

export function SchemaForm({ schema: given, initial, onSubmit, children }: SchemaFormProps): ReactNode {
  // rjsf copies each value as plain JSON.
  const [{ schema, ui }] = useState(() => formable(markNumbers(given)));
  const [values, setValues] = useState(() => markNumbers(initial));
  return (
    <Form
      className="stack schema-form"
      {...{ schema, fields, templates }}
      uiSchema={ui}
      formData={values}
      validator={LEFT_TO_THE_SERVER}
      experimental_defaultFormStateBehavior={ONLY_STATED_DEFAULTS}
      onChange={({ formData }) => setValues(formData)}
      onSubmit={({ formData }) => onSubmit(unmarkNumbers(formData) ?? {})}
    >
      {children}
    </Form>
  );
}
