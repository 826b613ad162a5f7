/** The host names what is wrong by its API key. In a form, that becomes the label which the person saw. */
import { createContext, type RefObject, useContext, useEffect } from "react";

export interface NamedControl {
  readonly name: string;
  readonly label: string;
  readonly element?: HTMLElement;
}

/** The controls of the surrounding form, as they were when it was last sent. */
export const SentControls = createContext<readonly NamedControl[]>([]);

/** `limits.rate: …` or `allow[1]: …`, or a module's `board: "title" …`. */
const KEY_IN_ERROR = /(?<=^|: )(?:[\w$-]+(?:\.[^\s.:[]+|\[\d+\])*(?=: )|"\w+"(?= ))/gm;
/** What holds a schema form's fields, in the form and in the host's errors. */
const ROOTS = ["arguments", "input", "inputs", "settings"];

/** A label that the form has twice, such as "Rate", is told apart by the title of its section. */
export function controlsOf(form: HTMLFormElement): NamedControl[] {
  const controls = [...form.querySelectorAll<HTMLInputElement>("[name]")].flatMap((element) => {
    const label = (element.labels?.[0] ?? element.querySelector("legend"))?.textContent?.replace(" (required)", "");
    return label ? { name: element.name, label: label.trim(), element } : [];
  });
  return controls.map((control) => {
    const section = control.element.closest("details")?.querySelector("summary")?.textContent;
    const hasTwin = controls.some((other) => other !== control && other.label === control.label);
    return section && hasTwin && !control.name.includes("#")
      ? { ...control, label: `${section}, ${control.label}` }
      : control;
  });
}

function keysIn(path: string): string[] {
  const keys = path.match(/[^.#[\]"]+/g) ?? [];
  return keys.length > 1 && ROOTS.includes(keys[0] as string) ? keys.slice(1) : keys;
}

/** The control that holds the value at this path, labelled down to the row or entry. */
function controlAt(path: string, controls: readonly NamedControl[]): NamedControl | undefined {
  const keys = keysIn(path);
  // A row's number in a control's name is not its place in what was sent, so a row is reached through its list.
  const holder = controls
    .filter(({ name }) => !/#\d+#/.test(name) && keysIn(name).every((key, at) => key === keys[at]))
    .at(-1);
  if (!holder) return undefined;
  const inner = keys.slice(keysIn(holder.name).length).map((key) => {
    if (/^\d+$/.test(key)) return `entry ${Number(key) + 1}`;
    return controls.find(({ name }) => name.startsWith(`${holder.name}#`) && name.endsWith(`#${key}`))?.label ?? key;
  });
  return { ...holder, label: [holder.label, ...inner].join(", ") };
}

function withLabels(message: string, controls: readonly NamedControl[]): string {
  return message.replace(KEY_IN_ERROR, (path) => controlAt(path, controls)?.label ?? path);
}

/** Opens the collapsed section that hides a control. */
export function reveal(element: Element): void {
  element.closest("details")?.setAttribute("open", "");
}

/** The error in the form's words. The controls that it names are marked, and the first takes the focus. */
export function useLabelledError(message: string, notice: RefObject<HTMLElement | null>): string {
  const controls = useContext(SentControls);
  useEffect(() => {
    const paths = message.match(KEY_IN_ERROR) ?? [];
    const elements = paths.flatMap((path) => controlAt(path, controls)?.element ?? []);
    for (const element of elements) {
      reveal(element);
      element.ariaInvalid = "true";
    }
    // In a long form, the words matter more than the field, which comes into view at the first key.
    elements[0]?.focus({ preventScroll: true });
    if (controls.length > 0) notice.current?.scrollIntoView({ block: "nearest" });
    return () => {
      for (const element of elements) element.ariaInvalid = null;
    };
  }, [message, controls, notice]);
  return withLabels(message, controls);
}
