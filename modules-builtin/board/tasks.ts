import { type Context, ModuleError } from "../../bindings/typescript/index.ts";
import { TASK_STATUSES } from "../../proto/api/task-statuses.ts";
import { hasCode } from "../../proto/failure.ts";
import { Collection, type MemoryItem, type Paging } from "../memory/client.ts";
import { checkName, checkText, newId, onBoard, type Signed, signedBy } from "./boards.ts";

const MAX_ATTEMPTS = 50;

interface Fields {
  readonly title: string;
  readonly description: string;
  readonly status: string;
  readonly assignee: string;
  readonly commit: string;
}

interface Task extends Signed, Partial<Fields> {
  readonly id: string;
  readonly board: string;
  readonly updatedBy: string;
  readonly updatedAt: string;
}

export interface OnTask {
  readonly board: string;
  readonly task: string;
}

function checked<Some extends Partial<Fields>>(fields: Some): Some {
  const { title, commit } = fields;
  const status = fields.status?.toLowerCase();
  if (title !== undefined) checkText("title", title);
  if (status !== undefined && !TASK_STATUSES.some((known) => known === status))
    throw new ModuleError("invalid", `board: "status" is one of ${TASK_STATUSES.join(", ")}`);
  if (commit && !/^[\da-f]{7,64}$/i.test(commit))
    throw new ModuleError("invalid", 'board: "commit" is the id of a git commit, in hex');
  return status === undefined ? fields : { ...fields, status };
}

function taskOf({ value, revision }: MemoryItem<Task>): Task & { revision: number } {
  return { ...value, revision };
}

async function save(ctx: Context, task: Task, ifRevision: number): Promise<object> {
  const saved = {
    ...task,
    revision: await new Collection<Task>(ctx, "tasks", task.board).put(task.id, task, ifRevision),
  };
  await ctx.publish("taskChanged", saved);
  return saved;
}

export async function readTask(ctx: Context, { board, task }: OnTask): Promise<Task & { revision: number }> {
  const kept = await new Collection<Task>(ctx, "tasks", checkName("board", board)).get(checkName("task", task));
  if (kept) return taskOf(kept);
  throw new ModuleError("not_found", `the board ${board} has no task ${task}; board.listTasks shows those it has`);
}

export async function addTask(ctx: Context, request: { board: string } & Partial<Fields>): Promise<object> {
  await onBoard(ctx, "tasks", request.board);
  const signed = signedBy(ctx);
  return save(
    ctx,
    { ...checked(request), id: newId(), status: "todo", ...signed, updatedBy: signed.author, updatedAt: signed.at },
    0,
  );
}

export async function updateTask(
  ctx: Context,
  { board, task: id, ifRevision, ...fields }: OnTask & Partial<Fields> & { ifRevision?: number },
): Promise<object> {
  const changes = checked(fields);
  for (let attempt = 1; attempt <= MAX_ATTEMPTS; attempt++) {
    const { revision, ...task } = await readTask(ctx, { board, task: id });
    if (ifRevision !== undefined && ifRevision !== revision) break;
    const { author, at } = signedBy(ctx);
    try {
      return await save(ctx, { ...task, ...changes, updatedBy: author, updatedAt: at }, revision);
    } catch (error) {
      if (!hasCode(error, "conflict")) throw error;
    }
  }
  throw new ModuleError("conflict", `the task ${id} was changed by someone else; get it again, then retry`);
}

export async function listTasks(ctx: Context, request: { board: string } & Partial<Fields> & Paging): Promise<object> {
  const { status, assignee } = checked(request);
  const { items, next } = await (await onBoard<Task>(ctx, "tasks", request.board)).page(request);
  const tasks = items.map(taskOf);
  return {
    tasks: tasks.filter(
      (task) => task.status === (status ?? task.status) && task.assignee === (assignee ?? task.assignee),
    ),
    next,
  };
}
