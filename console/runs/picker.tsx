import type { ReactNode } from "react";
import { Button } from "../ui/button.tsx";
import { TextField } from "../ui/inputs.tsx";

interface PickerProps {
  readonly noun: string;
  readonly count: number;
  readonly index: number;
  /** By a button's label, the indexes that it goes through. */
  readonly marked: Readonly<Record<string, readonly number[]>>;
  choose(index: number): void;
}

/** Chooses one of a step's items or rounds, of which there may be thousands. */
export function Picker({ noun, count, index, marked, choose }: PickerProps): ReactNode {
  const go = (to: number): void => choose(Math.max(0, Math.min(Math.trunc(to), count - 1)));
  const jumps = Object.entries(marked).filter(([, indexes]) => indexes.length > 0);
  return (
    <div className="row items">
      <TextField
        label={`${noun}, from 0 to ${count - 1}`}
        type="number"
        value={index}
        onChange={({ target }) => go(Number(target.value))}
      />
      <Button aria-label={`Previous ${noun.toLowerCase()}`} onClick={() => go(index - 1)}>
        ‹
      </Button>
      <Button aria-label={`Next ${noun.toLowerCase()}`} onClick={() => go(index + 1)}>
        ›
      </Button>
      {jumps.map(([label, indexes]) => (
        <Button key={label} onClick={() => go(indexes.find((at) => at > index) ?? (indexes[0] as number))}>
          {label}
        </Button>
      ))}
    </div>
  );
}
