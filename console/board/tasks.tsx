import type { ReactNode } from "react";
import { Link, useParams } from "react-router";
import type { Task } from "../../proto/api/board.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { useFilters, useRead } from "../data/hooks.ts";
import { TextArea, TextField } from "../ui/inputs.tsx";
import { Page } from "../ui/page.tsx";
import { Pager, SelectFilter, TextFilter } from "../ui/paging.tsx";
import { Empty, Loaded } from "../ui/states.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";
import { Notes, STATUSES } from "./notes.tsx";
import { ToolButton } from "./tool-button.tsx";

const TABS = { tasks: "Tasks", decisions: "Decisions" };
const ALWAYS_SHOWN = ["todo", "doing", "done"];
/** The filter is applied after a page is read, so a filtered page reads more tasks. */
const READ_TASKS = { all: 200, filtered: 1000 };

export default function TasksPage(): ReactNode {
  const board = useParams().board as string;
  const tab = useTab(TABS);
  const actions = (
    <>
      <ToolButton tool="board.addDecision" given={{ board }} label="Record a decision">
        <TextArea
          className="prose"
          name="text"
          label="What was decided, and why"
          hint="It approves nothing."
          required
        />
      </ToolButton>
      <ToolButton tool="board.addTask" given={{ board }} label="New task" kind="primary">
        <TextField name="title" label="Title" required />
        <TextArea className="prose" name="description" label="Description" />
        <TextField name="assignee" label="Assignee" hint="A person or an agent." />
      </ToolButton>
    </>
  );
  return (
    <Page title={board} parent={{ label: "Board", to: "/board?tab=tasks" }} actions={actions}>
      <Tabs label="Tasks and decisions" tabs={TABS} />
      {tab === "tasks" ? <Tasks board={board} /> : <Decisions board={board} />}
    </Page>
  );
}

function Tasks({ board }: { board: string }): ReactNode {
  const [{ status, assignee, cursor: after }] = useFilters();
  const isFiltered = Boolean(status ?? assignee);
  const limit = isFiltered ? READ_TASKS.filtered : READ_TASKS.all;
  const query = { board, status: status as Task["status"], assignee, after, limit };
  const page = useRead(["tasks", query], () => api.boards.listTasks(query), { everyMs: 5 * SECOND });
  return (
    <>
      <div className="filters">
        <TextFilter name="assignee" label="Assignee" />
        <SelectFilter name="status" label="Status" options={{ "": "Any status", ...STATUSES }} />
      </div>
      <Loaded from={page}>
        {({ items, next }) => (
          <>
            {items.length > 0 ? (
              <StatusColumns tasks={items} shown={status ? [] : ALWAYS_SHOWN} />
            ) : (
              <Empty title={isFiltered ? "No task on this page matches" : "No tasks yet"} />
            )}
            <Pager next={next} labels={["Oldest", "Newer"]} />
          </>
        )}
      </Loaded>
    </>
  );
}

function StatusColumns({ tasks, shown }: { tasks: readonly Task[]; shown: readonly string[] }): ReactNode {
  const columns = Object.entries(STATUSES)
    .map(([status, title]) => ({ status, title, own: tasks.filter((task) => task.status === status) }))
    .filter(({ status, own }) => own.length > 0 || shown.includes(status));
  return (
    <div className="status-columns">
      {columns.map(({ status, title, own }) => (
        <div key={status}>
          <h2>
            {title} <span className="muted">{own.length}</span>
          </h2>
          {own.map(({ id, board, title, assignee }) => (
            <Link key={id} className="task" to={`/board/${board}/${id}`}>
              <span>{title}</span>
              <small>{assignee || "Unassigned"}</small>
            </Link>
          ))}
        </div>
      ))}
    </div>
  );
}

function Decisions({ board }: { board: string }): ReactNode {
  const [{ cursor: after }] = useFilters();
  return (
    <Loaded from={useRead(["decisions", board, after], () => api.boards.listDecisions({ board, after }))}>
      {({ items, next }) => (
        <div className="stack">
          {items.length > 0 ? <Notes notes={items} board={board} /> : <Empty title="No decision has been recorded" />}
          <Pager next={next} labels={["Oldest", "Newer"]} />
        </div>
      )}
    </Loaded>
  );
}
