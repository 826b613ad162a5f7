import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Approval } from "../../client/index.ts";
import { SECOND } from "../../proto/units.ts";
import { escapeInvisible } from "../../proto/visible-text.ts";
import { isQuestion, kindOf } from "../approvals/describe.ts";
import { api } from "../data/api.ts";
import { Badge, Status } from "../ui/badge.tsx";
import { Page } from "../ui/page.tsx";
import { PagedTable } from "../ui/paged-table.tsx";
import { Empty } from "../ui/states.tsx";
import type { Column } from "../ui/table.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";
import { Time } from "../ui/time.tsx";
import { Boards, NewBoard } from "./boards.tsx";

const TABS = { waiting: "Waiting", decided: "Decided", tasks: "Tasks" };
const QUOTED_LENGTH = 140;

function RequestCell({ of: approval }: { of: Approval }): ReactNode {
  const { id, subject, asks } = approval;
  const text = isQuestion(approval) ? escapeInvisible(asks[0]?.text ?? "") : "";
  return (
    <>
      <Link className="row-link" to={`/approvals/${id}`}>
        {kindOf(approval).title(subject)}
      </Link>{" "}
      {asks.some(({ effect }) => effect === "external") && <Badge tone="warn">acts outside</Badge>}
      <p className="muted lines">{text.length > QUOTED_LENGTH ? `${text.slice(0, QUOTED_LENGTH)}…` : text}</p>
    </>
  );
}

const REQUEST: Column<Approval> = { title: "Request", cell: (approval) => <RequestCell of={approval} /> };
const WAITING: Column<Approval>[] = [
  REQUEST,
  { title: "Kind", shape: "fit", minor: true, cell: (approval) => kindOf(approval).label },
  { title: "Asked by", shape: "fit", minor: true, cell: ({ askedBy }) => askedBy.join(", ") },
  { title: "Asked", shape: "number", cell: ({ askedAt }) => <Time at={askedAt} /> },
];
const DECIDED: Column<Approval>[] = [
  REQUEST,
  { title: "Outcome", shape: "fit", cell: ({ status }) => <Status of={status} /> },
  { title: "By", shape: "fit", minor: true, cell: ({ decidedBy }) => decidedBy },
  { title: "Comment", shape: "fit", minor: true, cell: ({ comment }) => comment },
  { title: "When", shape: "number", minor: true, cell: ({ decidedAt, askedAt }) => <Time at={decidedAt ?? askedAt} /> },
];

export default function BoardPage(): ReactNode {
  const tab = useTab(TABS);
  const status = tab === "waiting" ? "pending" : "closed";
  return (
    <Page
      title="Board"
      description="What waits for a person, what was decided, and the tasks that people and agents share."
      actions={tab === "tasks" && <NewBoard />}
    >
      <Tabs label="Parts of the board" tabs={TABS} />
      {tab === "tasks" ? (
        <Boards />
      ) : (
        <PagedTable
          label="Requests"
          source={["approvals", status]}
          read={({ after, limit }) => api.approvals.list({ status, order: "oldest", after, limit })}
          everyMs={3 * SECOND}
          columns={tab === "waiting" ? WAITING : DECIDED}
          keyOf={({ id }) => id}
          empty={
            <Empty title={tab === "waiting" ? "Nothing waits for you" : "Nothing has been decided yet"}>
              A workflow, module or agent asks here before it may do anything new.
            </Empty>
          }
        />
      )}
    </Page>
  );
}
