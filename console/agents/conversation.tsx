import { type ReactNode, useEffect, useRef } from "react";
import { useParams } from "react-router";
import type { ConversationName, Transcript } from "../../proto/agent/port.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { LONG_POLL_WAIT, useAction, useLongPoll, useRead } from "../data/hooks.ts";
import { useMay } from "../data/session.ts";
import { Status, toneOf } from "../ui/badge.tsx";
import { Button } from "../ui/button.tsx";
import { Page } from "../ui/page.tsx";
import { ErrorNotice, Loaded, Notice } from "../ui/states.tsx";
import { Composer } from "./composer.tsx";
import { Entries } from "./entries.tsx";

const PAUSE_MS = { running: 50, ended: 5 * SECOND };
/** The page scrolls to new entries only if the reader is this close to the end. */
const AUTO_SCROLL_PX = 160;
const LOST = "The host of this turn was lost. Its last call may have taken effect, and is not sent again.";

async function readNewEntries(
  name: ConversationName,
  known: Transcript | undefined,
  signal: AbortSignal,
): Promise<Transcript> {
  const wait = known?.status === "running" ? LONG_POLL_WAIT : undefined;
  const fresh = await api.agents.read(name, { after: known?.entries.at(-1)?.number, wait, signal });
  return { ...fresh, entries: [...(known?.entries ?? []), ...fresh.entries] };
}

/** Keeps the end in view as it grows, unless the reader has scrolled up. */
function useAutoScroll(length: number | undefined): void {
  const lastHeight = useRef(0);
  useEffect(() => {
    if (length === undefined) return;
    const { scrollHeight } = document.documentElement;
    if (scrollY + innerHeight >= lastHeight.current - AUTO_SCROLL_PX) scrollTo({ top: scrollHeight });
    lastHeight.current = scrollHeight;
  }, [length]);
}

export default function ConversationPage(): ReactNode {
  const { name: agent, conversation } = useParams() as { name: string; conversation: string };
  const read = useLongPoll<Transcript>(
    ["conversation", agent, conversation],
    (known, signal) => readNewEntries({ agent, conversation }, known, signal),
    ({ status, more }) => (status === "running" || more ? PAUSE_MS.running : PAUSE_MS.ended),
  );
  const { data } = read;
  useAutoScroll(data?.entries.length);
  return (
    <div className="conversation">
      <Page
        title={`Conversation with ${agent}`}
        parent={{ label: agent, to: `/agents/${agent}` }}
        badges={data && <Status of={data.status} />}
        description={data && `Started by ${data.startedBy} · ${conversation}`}
      >
        <Loaded from={read}>
          {(transcript) => (
            <>
              <Entries transcript={transcript} />
              <Controls key={conversation} transcript={transcript} />
            </>
          )}
        </Loaded>
      </Page>
    </div>
  );
}

function Controls({ transcript }: { transcript: Transcript }): ReactNode {
  const { agent, conversation, status, error, startedBy } = transcript;
  const may = useMay();
  const me = useRead(["whoami"], () => api.whoami()).data;
  const stop = useAction(() => api.agents.stop(transcript));
  const isRunning = status === "running";
  // Only whoever began a conversation can go on with it.
  const isMine = me && startedBy === (me.workspace === "default" ? me.name : `${me.workspace}/${me.name}`);
  const ending = status === "outcome_unknown" ? LOST : error;
  const stopButton = isRunning && may("tools", "agent.stop") && (
    <Button kind="danger" busy={stop.isPending} onClick={() => stop.mutate()}>
      Stop
    </Button>
  );
  return (
    <div className="stack controls">
      <div role="status">
        {isRunning && <p className="muted">The turn is under way…</p>}
        {ending && <Notice tone={toneOf(status)}>{ending}</Notice>}
      </div>
      {isRunning && <ErrorNotice error={stop.error} />}
      {isMine && may("tools", "agent.ask") ? (
        <Composer {...{ agent, conversation }} isWaiting={isRunning}>
          {stopButton}
        </Composer>
      ) : (
        <div>{stopButton}</div>
      )}
    </div>
  );
}
