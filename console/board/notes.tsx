import "./board.css";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Note, Task } from "../../proto/api/board.ts";
import { Time } from "../ui/time.tsx";

export const STATUSES: Readonly<Record<Task["status"], string>> = {
  todo: "To do",
  doing: "Doing",
  review: "In review",
  blocked: "Blocked",
  done: "Done",
  cancelled: "Cancelled",
};

/** Comments or decisions. With `board`, each links to the task that it is about. */
export function Notes({ notes, board }: { notes: readonly Note[]; board?: string }): ReactNode {
  return notes.map(({ id, author, at, text, task }) => (
    <div key={id} className="card">
      <p className="muted">
        <strong>{author}</strong> <Time at={at} />{" "}
        {board && task && <Link to={`/board/${board}/${task}`}>on a task</Link>}
      </p>
      <p className="lines">{text}</p>
    </div>
  ));
}
