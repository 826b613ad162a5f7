import { type ReactNode, useState } from "react";
import { stringifyJson } from "../../proto/json.ts";
import { Button, CopyButton } from "./button.tsx";
import { formatCount } from "./format.ts";

/** Laying out megabytes of text would freeze the page, so more is shown only when asked for. */
const SHOWN_LENGTH = 50_000;

export function Code({ text, copy }: { text: string; copy?: boolean }): ReactNode {
  const [length, setLength] = useState(SHOWN_LENGTH);
  return (
    <div className="code">
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it */}
      <pre tabIndex={0}>
        {text.slice(0, length)}
        {text.length > length && (
          <Button onClick={() => setLength(length * 4)}>Show more of {formatCount(text.length)} characters</Button>
        )}
      </pre>
      {copy && <CopyButton text={text} />}
    </div>
  );
}

export function Json({ value, copy }: { value: unknown; copy?: boolean }): ReactNode {
  return <Code text={stringifyJson(value, 2) ?? ""} copy={copy} />;
}
