import type { ReactNode } from "react";
import { Link, useParams } from "react-router";
import type { Approval } from "../../client/index.ts";
import { HELD_PREFIX } from "../../proto/api/held-request.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { Status } from "../ui/badge.tsx";
import { Page, Section } from "../ui/page.tsx";
import { Loaded } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { versionPath } from "../workflows/steps.ts";
import { AskGroup, AskList, Asks } from "./asks.tsx";
import { Decision, DecisionButtons } from "./decide.tsx";
import { askLines, isAmong, isQuestion, kindOf } from "./describe.ts";
import { DryRun } from "./dry-run.tsx";
import { Call, Held, HeldRuns, ModuleCode, Question, ToolList } from "./kinds.tsx";

const SECTION_BY_KIND: Readonly<Record<string, string>> = {
  workflow: "workflows",
  step: "workflows",
  restore: "workflows",
  module: "modules",
  "tool-list": "modules",
  agent: "agents",
  call: "agents",
};

export default function ApprovalPage(): ReactNode {
  const id = useParams().id as string;
  const read = useRead(["approval", id], () => api.approvals.get(id), { everyMs: 3 * SECOND });
  const { data } = read;
  return (
    <div className="approval">
      <Page
        title={data ? kindOf(data).title(data.subject) : "Approval"}
        parent={{ label: "Board", to: "/board" }}
        badges={data && <Status of={data.status} />}
        description={data && <RequestedBy of={data} />}
      >
        <Loaded from={read}>
          {(approval) => (
            <>
              <Decision of={approval} />
              <ApprovalRequest of={approval} />
              <DecisionButtons key={approval.id} approval={approval} />
            </>
          )}
        </Loaded>
      </Page>
    </div>
  );
}

function RequestedBy({ of: approval }: { of: Approval }): ReactNode {
  const { id, askedBy, askedAt, expiresAt, status, kind, subject, version, approvers } = approval;
  return (
    <>
      Asked by <strong>{askedBy.join(", ")}</strong> <Time at={askedAt} />
      {!id.startsWith(HELD_PREFIX) && (
        <>
          , for{" "}
          <Link to={version ? versionPath(subject, version) : `/${SECTION_BY_KIND[kind]}/${subject}`}>
            {version ? `version ${version} of ${subject}` : subject}
          </Link>
        </>
      )}
      . {status === "pending" && approvers && `Only ${approvers.join(" or ")} may decide. `}
      {status === "pending" && expiresAt && (
        <>
          It expires <Time at={expiresAt} />.
        </>
      )}
    </>
  );
}

function ApprovalRequest({ of: approval }: { of: Approval }): ReactNode {
  const { kind, previous: id, added, removed, status } = approval;
  const isCompared = id !== undefined && !isQuestion(approval);
  const options = { enabled: isCompared, everyMs: false } as const;
  const previous = useRead(["approval", id], () => api.approvals.get(id as string), options).data;
  if (approval.id.startsWith(HELD_PREFIX)) return <Held of={approval} />;
  if (kind === "step") return <Question of={approval} />;
  if (kind === "restore") return <HeldRuns of={approval} />;
  if (kind === "call") return <Call of={approval} />;
  if (kind === "tool-list") return <ToolList of={approval} previous={previous} />;
  const lines = askLines(approval);
  const triggers = lines.filter(({ isTrigger }) => isTrigger);
  return (
    <>
      {isCompared && (
        <Section title="What changed" description="Since it was last approved.">
          {added.length > 0 && (
            <AskGroup title="New" tone="warn">
              <AskList withEffects lines={lines.filter(isAmong(added))} />
            </AskGroup>
          )}
          {removed.length > 0 && (
            <AskGroup title="No longer asked for" tone="neutral">
              <AskList withEffects lines={previous ? askLines(previous).filter(isAmong(removed)) : removed} />
            </AskGroup>
          )}
        </Section>
      )}
      <Section title={isCompared ? "All that it may do" : "What it may do"}>
        {triggers.length > 0 && (
          <AskGroup title="Starts by itself" tone="warn" note="It runs with nobody asking.">
            <AskList lines={triggers} />
          </AskGroup>
        )}
        <Asks lines={lines.filter(({ isTrigger }) => !isTrigger)} />
      </Section>
      {kind === "workflow" && status === "pending" && <DryRun name={approval.subject} version={approval.version} />}
      {kind === "module" && <ModuleCode of={approval} />}
    </>
  );
}
