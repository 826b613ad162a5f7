import type { z } from "zod";
import * as api from "../../../proto/api/board.ts";
import { PageQuery, pageOf } from "../../../proto/api/paging.ts";
import type { JsonObject } from "../../../proto/module/json.ts";
import { MINUTE } from "../../../proto/units.ts";
import type { CallerCalls } from "../../core/calls/caller-calls.ts";
import { type Asked, type Route, route } from "../route.ts";

/** Any person may read the boards. Changing them takes the board's tools. */
export function boardRoutes(calls: CallerCalls): Route[] {
  /** The person is lent this one read tool, for this one call. */
  function read<Reply>(
    { principal, workspace, requestId, client, onLeave }: Asked,
    tool: string,
    input: object,
  ): Promise<Reply> {
    const lent = { ...principal, caller: { ...principal.caller, tools: [tool] } };
    const call = { principal: lent, workspace, requestId, client, onLeave, timeoutMs: MINUTE };
    return calls.call({ ...call, tool, input: input as JsonObject }) as Promise<Reply>;
  }
  const list = <Item>(
    kind: "board" | "task" | "decision",
    tool: string,
    definition: { summary: string; query: z.ZodType<object>; item: z.ZodType<Item> },
  ): Route =>
    route({
      id: tool,
      method: "GET",
      path: `/${kind}s`,
      summary: definition.summary,
      needs: "person",
      query: definition.query,
      reply: pageOf(definition.item),
      async answer(asked) {
        const page = await read<Record<`${typeof kind}s`, Item[]> & { next?: string }>(asked, tool, asked.query);
        return { items: page[`${kind}s`], next: page.next };
      },
    });

  return [
    list("board", "board.list", { summary: "List the boards", query: PageQuery, item: api.Board }),
    list("task", "board.listTasks", {
      summary: "List a board's tasks, oldest first",
      query: api.TasksQuery,
      item: api.Task,
    }),
    list("decision", "board.listDecisions", {
      summary: "List the decisions that a board records, oldest first",
      query: api.BoardQuery,
      item: api.Note,
    }),
    route({
      id: "board.getTask",
      method: "GET",
      path: "/tasks/:id",
      summary: "Show a task, with its comments",
      needs: "person",
      query: api.TaskQuery,
      reply: api.TaskDetail,
      answer: (asked) => read<api.TaskDetail>(asked, "board.getTask", { ...asked.query, task: asked.name }),
    }),
  ];
}
