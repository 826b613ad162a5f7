import type { z } from "zod";
import * as api from "../../../proto/api/board.ts";
import { PageQuery, pageOf } from "../../../proto/api/paging.ts";
import type { JsonObject } from "../../../proto/module/json.ts";
import { MINUTE } from "../../../proto/units.ts";
import type { CallerCalls } from "../../core/calls/caller-calls.ts";
import { type Route, type RouteRequest, route } from "../route.ts";

/** Any person may read the boards. Changing them takes the board's tools. */
export function boardRoutes(calls: CallerCalls): Route[] {
  /** The person is lent this one read tool, for this one call. */
  function read<Reply>(
    { identity, workspace, requestId, client, onLeave }: RouteRequest,
    tool: string,
    input: object,
  ): Promise<Reply> {
    const lent = { ...identity, caller: { ...identity.caller, tools: [tool] } };
    const call = { identity: lent, workspace, requestId, client, onLeave, timeoutMs: MINUTE };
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
      async answer(request) {
        const page = await read<Record<`${typeof kind}s`, Item[]> & { next?: string }>(request, tool, request.query);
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
      answer: (request) => read<api.TaskDetail>(request, "board.getTask", { ...request.query, task: request.name }),
    }),
  ];
}
