import "./code-review.css";
import { type ReactNode, useState } from "react";
import type { Review } from "../../client/index.ts";
import { escapeInvisible } from "../../proto/visible-text.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { Button } from "../ui/button.tsx";
import { Code } from "../ui/code.tsx";
import { formatBytes, formatCount } from "../ui/format.ts";
import { Section } from "../ui/page.tsx";
import { Loaded } from "../ui/states.tsx";
import { type FileDiff, parseDiff } from "./diff.ts";

const SHOWN_LINES = 400;
const OPEN_FILES = 10;
const TAGS = { added: "ins", removed: "del", same: "div", gap: "small" } as const;

export function CodeReview({ name, number }: { name: string; number: number }): ReactNode {
  const read = useRead(["review", name, number], () => api.modules.review(name, { number }), { everyMs: false });
  return <Loaded from={read}>{(review) => <ReviewBody key={number} review={review} />}</Loaded>;
}

function ReviewBody({
  review: { version, against, difference, files, tests, testOutput },
}: {
  review: Review;
}): ReactNode {
  const basis = against ? `What differs from install #${against}.` : "All of it is new.";
  return (
    <Section
      title={`The code of version ${version}`}
      description={`${basis} ${tests === "none" ? "It has no tests." : `Its own tests ${tests}.`}`}
    >
      {parseDiff(difference).map((file, index) => (
        <Collapsible key={file.path} title={<Title of={file} />} open={index < OPEN_FILES}>
          <Changes of={file} />
        </Collapsible>
      ))}
      <details>
        <summary>All {files.length} files, whole</summary>
        <div className="stack">
          {files.map(({ path, size, text }) => (
            <Collapsible key={path} title={`${escapeInvisible(path)} · ${formatBytes(size)}`}>
              <Code text={text === undefined ? "It is not text." : escapeInvisible(text)} />
            </Collapsible>
          ))}
        </div>
      </details>
      {testOutput && (
        <details>
          <summary>What its tests printed</summary>
          <Code text={testOutput} />
        </details>
      )}
    </Section>
  );
}

/** Renders its children only while open, since a module may have thousands of files. */
function Collapsible({
  title,
  open = false,
  children,
}: {
  title: ReactNode;
  open?: boolean;
  children: ReactNode;
}): ReactNode {
  const [isOpen, setOpen] = useState(open);
  return (
    <details className="file" open={isOpen} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary className="mono">{title}</summary>
      {isOpen && children}
    </details>
  );
}

function Title({ of: { path, lines } }: { of: FileDiff }): ReactNode {
  const count = (wanted: string): number => lines.filter(({ kind }) => kind === wanted).length;
  return (
    <>
      {escapeInvisible(path)} <span className="muted">{`+${count("added")} −${count("removed")}`}</span>
    </>
  );
}

function Changes({ of: { lines } }: { of: FileDiff }): ReactNode {
  const [shown, setShown] = useState(SHOWN_LINES);
  return (
    <div className="changes mono">
      {lines.slice(0, shown).map(({ kind, text }, index) => {
        const Tag = TAGS[kind];
        return <Tag key={index}>{escapeInvisible(text)}</Tag>;
      })}
      {lines.length > shown && (
        <Button onClick={() => setShown(shown * 4)}>Show more of {formatCount(lines.length)} lines</Button>
      )}
    </div>
  );
}
