import type { YamlFile } from "../../../files/yaml-file.ts";
import { isNumberText } from "../../../proto/json.ts";
import type { ValidationError } from "../../../proto/validation.ts";
import type { WorkflowFile } from "../../../proto/workflow/format.ts";

/** By their keys, joined with spaces. */
const SENT_AS_TEXT = /^steps \S+ with (query|form) /;
const ARGUMENT = /^(steps \S+|on( \d+)?) with /;
const OF_ANY_TYPE = /^(steps \S+ (value|forEach)|inputs \S+ (default|enum)|outputs)\b/;

/**
 * The file's value, given that `08989` or `3.10` may be meant as a number or as text. A query or form is text, so it
 * gets what was typed. Another argument is JSON, in which `2.50` is plainly a number. Elsewhere the writer must say.
 */
export function readLiterals(yaml: YamlFile): unknown {
  const { steps, inputs, outputs } = yaml.value as Partial<WorkflowFile>;
  const errors: ValidationError[] = [];
  const file = yaml.valueWith(({ typed, value }, path) => {
    const [section, name] = path as string[];
    const keys = path.join(" ");
    if (SENT_AS_TEXT.test(keys) && steps?.[name as string]?.tool === "http.request") return typed;
    const declared = (section === "inputs" ? inputs : section === "outputs" ? outputs : undefined)?.[name as string];
    const isDeclaredNumber = /^(number|integer)$/i.test(String(declared?.type));
    const isAmbiguous = ARGUMENT.test(keys)
      ? !isNumberText(typed.replace(/^(-?)\./, "$10."))
      : OF_ANY_TYPE.test(keys) && !isDeclaredNumber;
    const number = Number.isFinite(Number(value)) ? `, or write the number as ${value}` : "";
    if (isAmbiguous) errors.push({ path, message: `${typed} would become ${value}; put it in quotes${number}` });
    return value;
  });
  if (errors.length > 0) throw yaml.refusal(errors);
  return file;
}
