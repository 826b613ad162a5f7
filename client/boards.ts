import type * as api from "../proto/board.ts";
import type { Page, PageQuery } from "../proto/paging.ts";
import type { Transport } from "./transport.ts";

/** For any person. Boards are changed with the `board` tools. */
export interface BoardsClient {
  list(query?: PageQuery): Promise<Page<api.Board>>;
  tasks(query: api.TasksQuery): Promise<Page<api.Task>>;
  task(id: string, query: api.TaskQuery): Promise<api.TaskDetail>;
  decisions(query: api.BoardQuery): Promise<Page<api.Note>>;
}

export function boardsClient({ send }: Transport): BoardsClient {
  return {
    list: (query) => send("GET", "/boards", { query }),
    tasks: (query) => send("GET", "/tasks", { query }),
    task: (id, query) => send("GET", `/tasks/${encodeURIComponent(id)}`, { query }),
    decisions: (query) => send("GET", "/decisions", { query }),
  };
}
