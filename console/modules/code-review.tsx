import "./code-review.css";
import { type ReactNode, useState } from "react";
import type { Review } from "../../client/index.ts";
import { revealed } from "../approvals/words.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { Button } from "../ui/button.tsx";
import { Code } from "../ui/code.tsx";
import { formatBytes, formatCount } from "../ui/format.ts";
import { Section } from "../ui/page.tsx";
import { Loaded } from "../ui/states.tsx";
import { type FileDifference, filesOf } from "./difference.ts";

const SHOWN_LINES = 400;
const OPEN_FILES = 10;
const TAGS = { added: "ins", removed: "del", same: "div", gap: "small" } as const;

export function CodeReview({ name, number }: { name: string; number: number }): ReactNode {
  const read = useRead(["review", name, number], () => api.modules.review(name, { number }), { everyMs: false });
  return <Loaded from={read}>{(review) => <Reviewed key={number} review={review} />}</Loaded>;
}

function Reviewed({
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
      {filesOf(difference).map((file, index) => (
        <Fold key={file.path} title={<Title of={file} />} open={index < OPEN_FILES}>
          <Changes of={file} />
        </Fold>
      ))}
      <details>
        <summary>All {files.length} files, whole</summary>
        <div className="stack">
          {files.map(({ path, size, text }) => (
            <Fold key={path} title={`${revealed(path)} · ${formatBytes(size)}`}>
              <Code text={text === undefined ? "It is not text." : revealed(text)} />
            </Fold>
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

/** What it holds is drawn only while it is open, since a module may have thousands of files. */
function Fold({ title, open = false, children }: { title: ReactNode; open?: boolean; children: ReactNode }): ReactNode {
  const [isOpen, setOpen] = useState(open);
  return (
    <details className="file" open={isOpen} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary className="mono">{title}</summary>
      {isOpen && children}
    </details>
  );
}

function Title({ of: { path, lines } }: { of: FileDifference }): ReactNode {
  const count = (wanted: string): number => lines.filter(({ kind }) => kind === wanted).length;
  return (
    <>
      {revealed(path)} <span className="muted">{`+${count("added")} −${count("removed")}`}</span>
    </>
  );
}

function Changes({ of: { lines } }: { of: FileDifference }): ReactNode {
  const [shown, setShown] = useState(SHOWN_LINES);
  return (
    <div className="changes mono">
      {lines.slice(0, shown).map(({ kind, text }, index) => {
        const Tag = TAGS[kind];
        return <Tag key={index}>{revealed(text)}</Tag>;
      })}
      {lines.length > shown && (
        <Button onClick={() => setShown(shown * 4)}>Show more of {formatCount(lines.length)} lines</Button>
      )}
    </div>
  );
}
