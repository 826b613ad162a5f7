import { type ReactNode, useState } from "react";
import { useParams } from "react-router";
import type { Task } from "../../proto/api/board.ts";
import { api } from "../data/api.ts";
import { useFilters, useRead } from "../data/hooks.ts";
import { Badge, toneOf } from "../ui/badge.tsx";
import { SelectField, TextArea, TextField } from "../ui/inputs.tsx";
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
      actions={
        shown && (
          <ToolButton
            tool="board.updateTask"
            given={given}
            whenEmpty={{ description: "", assignee: "" }}
            label="Edit task"
          >
            <TaskFields of={shown} />
          </ToolButton>
        )
      }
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

/** Keeps the revision from when the dialog opened, so that saving cannot overwrite an agent's later change. */
function TaskFields({ of }: { of: Task }): ReactNode {
  const [task] = useState(of);
  return (
    <>
      <input type="hidden" name="ifRevision" value={task.revision} />
      <TextField name="title" label="Title" defaultValue={task.title} required />
      <TextArea className="prose" name="description" label="Description" defaultValue={task.description} />
      <SelectField name="status" label="Status" options={STATUSES} defaultValue={task.status} />
      <TextField name="assignee" label="Assignee" defaultValue={task.assignee} />
    </>
  );
}
