import type { ReactNode } from "react";
import { useParams } from "react-router";
import type { Task } from "../../proto/api/board.ts";
import { api } from "../data/api.ts";
import { useFilters, useRead } from "../data/hooks.ts";
import { useMay } from "../data/session.ts";
import { Edit } from "../forms/edit.ts";
import type { Doc, InputField } from "../forms/fields.ts";
import { Controls } from "../forms/form.tsx";
import { Badge, toneOf } from "../ui/badge.tsx";
import { ActionButton } from "../ui/dialog.tsx";
import { TextArea } from "../ui/inputs.tsx";
import { Facts, Page, Section } from "../ui/page.tsx";
import { Pager } from "../ui/paging.tsx";
import { Loaded } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { Notes, STATUSES } from "./notes.tsx";
import { ToolButton } from "./tool-button.tsx";

export default function TaskPage(): ReactNode {
  const { board, task: id } = useParams() as { board: string; task: string };
  const [{ cursor: after }] = useFilters();
  const read = useRead(["task", board, id, after], () => api.boards.getTask(id, { board, after }));
  const shown = read.data?.task;
  const given = { board, task: id };
  const signed = (who: string, at: string): ReactNode => (
    <>
      by {who} <Time at={at} />
    </>
  );
  return (
    <Page
      title={shown?.title ?? "Task"}
      parent={{ label: board, to: `/board/${board}` }}
      badges={shown && <Badge tone={toneOf(shown.status)}>{STATUSES[shown.status]}</Badge>}
      actions={shown && <EditTask of={shown} />}
    >
      <Loaded from={read}>
        {({ task, comments, next }) => (
          <>
            {task.description && <p className="lines">{task.description}</p>}
            <Facts
              of={{
                Assignee: task.assignee || "Unassigned",
                Commit: task.commit && <code>{task.commit}</code>,
                Added: signed(task.author, task.at),
                Changed: task.updatedAt !== task.at && signed(task.updatedBy, task.updatedAt),
              }}
            />
            <Section
              title="Comments"
              actions={
                <ToolButton tool="board.comment" given={given} label="Add a comment">
                  <TextArea className="prose" name="text" label="Comment" required />
                </ToolButton>
              }
            >
              {comments.length > 0 ? <Notes notes={comments} /> : <p className="muted">None yet.</p>}
              <Pager next={next} labels={["Oldest", "Newer"]} />
            </Section>
          </>
        )}
      </Loaded>
    </Page>
  );
}

const FIELDS: readonly InputField[] = [
  { path: "title", label: "Title", required: true },
  { path: "description", label: "Description", control: "prose", verbatim: true },
  { path: "status", label: "Status", control: STATUSES },
  { path: "assignee", label: "Assignee" },
];

function EditTask({ of: task }: { of: Task }): ReactNode {
  const { board, id } = task;
  // The dialog keeps the edit that was current when it opened.
  const edit = new Edit(task, async () => (await api.boards.getTask(id, { board })).task);
  function write(patch: Doc, ifRevision: number): Promise<unknown> {
    const changes = Object.fromEntries(Object.entries(patch).map(([name, value]) => [name, value ?? ""]));
    return api.tools.call("board.updateTask", { ...changes, board, task: id, ifRevision });
  }
  return (
    useMay()("tools", "board.updateTask") && (
      <ActionButton label="Edit task" title="Edit task" confirm="Save" act={(typed) => edit.save(FIELDS, typed, write)}>
        <Controls of={FIELDS} initial={task} />
      </ActionButton>
    )
  );
}
