import type * as api from "../proto/api/board.ts";
import type { Page, PageQuery } from "../proto/api/paging.ts";
import type { Transport } from "./transport.ts";

/** For any person. Boards are changed with the `board` tools. */
export interface BoardsClient {
  list(query?: PageQuery): Promise<Page<api.Board>>;
  listTasks(query: api.TasksQuery): Promise<Page<api.Task>>;
  getTask(id: string, query: api.TaskQuery): Promise<api.TaskDetail>;
  listDecisions(query: api.BoardQuery): Promise<Page<api.Note>>;
}

export function boardsClient({ send }: Transport): BoardsClient {
  return {
    list: (query) => send("GET", "/boards", { query }),
    listTasks: (query) => send("GET", "/tasks", { query }),
    getTask: (id, query) => send("GET", `/tasks/${encodeURIComponent(id)}`, { query }),
    listDecisions: (query) => send("GET", "/decisions", { query }),
  };
}
