import { type ReactNode, useEffect, useRef } from "react";
import { useFilters } from "../data/hooks.ts";
import { Button } from "./button.tsx";

interface PagerProps {
  /** The cursor of the next page, if there is one. */
  readonly next: string | number | undefined;
  readonly labels?: readonly [first: string, next: string];
}

/** Steps through a list that the server pages. The cursor is in the URL, so Back returns to the page before. */
export function Pager({ next, labels = ["First page", "Next page"] }: PagerProps): ReactNode {
  const [{ cursor }, change] = useFilters();
  if (cursor === undefined && next === undefined) return null;
  return (
    <nav className="row end" aria-label="Pages">
      {cursor !== undefined && <Button onClick={() => change({})}>{labels[0]}</Button>}
      {next !== undefined && <Button onClick={() => change({ cursor: String(next) })}>{labels[1]}</Button>}
    </nav>
  );
}

const TYPING_PAUSE_MS = 250;

/** Text that narrows a list. It goes into the URL under `name` when typing pauses. */
export function TextFilter({ name, label }: { name: string; label: string }): ReactNode {
  const [{ [name]: value = "" }, change] = useFilters();
  const input = useRef<HTMLInputElement>(null);
  const timer = useRef<number>(undefined);
  useEffect(() => {
    if (input.current && input.current.value.trim() !== value) input.current.value = value;
    return () => clearTimeout(timer.current);
  }, [value]);
  function typed(text: string): void {
    clearTimeout(timer.current);
    timer.current = window.setTimeout(() => change({ [name]: text.trim() }), TYPING_PAUSE_MS);
  }
  return (
    <input
      ref={input}
      type="search"
      aria-label={label}
      placeholder={label}
      autoCapitalize="off"
      spellCheck={false}
      onChange={(event) => typed(event.target.value)}
    />
  );
}

/** `options` holds each label by its value in the URL, where "" is no filter. */
export function SelectFilter(props: { name: string; label: string; options: Record<string, string> }): ReactNode {
  const { name, label, options } = props;
  const [{ [name]: value = "" }, change] = useFilters();
  return (
    <select aria-label={label} value={value} onChange={(event) => change({ [name]: event.target.value })}>
      {Object.keys({ ...options, [value]: value }).map((option) => (
        <option key={option} value={option}>
          {options[option] ?? option}
        </option>
      ))}
    </select>
  );
}
