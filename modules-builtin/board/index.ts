import { Effect, Module, type ToolOptions } from "../../bindings/typescript/index.ts";
import { createBoard, listBoards } from "./boards.ts";
import { addDecision, comment, getTask, listDecisions } from "./notes.ts";
import { addTask, listTasks, updateTask } from "./tasks.ts";

const RPC = "/pcx.board.v1.Board";

export function createBoardModule(): Module {
  const reads = (...required: string[]): ToolOptions => ({ effect: Effect.READ, required });
  const writes = (...required: string[]): ToolOptions => ({ effect: Effect.WRITE, required });
  return new Module({
    id: "post-cortex.board",
    version: "1.0.0",
    description: "Keeps tasks and decisions on boards.",
    proto: new URL("proto/board.proto", import.meta.url),
    grants: { memory: true },
    uses: ["post-cortex.memory", "post-cortex.approvals"],
    events: { taskChanged: "pcx.board.v1.Task" },
    concurrency: 32,
  })
    .tool(`${RPC}/Create`, writes("name"), createBoard)
    .tool(`${RPC}/List`, reads(), listBoards)
    .tool(`${RPC}/AddTask`, writes("board", "title"), addTask)
    .tool(`${RPC}/UpdateTask`, writes("board", "task"), updateTask)
    .tool(`${RPC}/GetTask`, reads("board", "task"), getTask)
    .tool(`${RPC}/ListTasks`, reads("board"), listTasks)
    .tool(`${RPC}/Comment`, writes("board", "task", "text"), comment)
    .tool(`${RPC}/AddDecision`, writes("board", "text"), addDecision)
    .tool(`${RPC}/ListDecisions`, reads("board"), listDecisions)
    .tool(`${RPC}/ListApprovals`, reads(), (ctx, page) => ctx.host.call("approvals.list", page));
}
