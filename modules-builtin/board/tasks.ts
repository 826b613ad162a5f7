import { type Context, ModuleError } from "../../bindings/typescript/index.ts";
import { hasCode } from "../../proto/failure.ts";
import { Collection, type Paging } from "../memory/client.ts";
import { checkName, checkText, newId, onBoard, type Signed, signedBy } from "./boards.ts";

const STATES = ["todo", "doing", "review", "blocked", "done", "cancelled"];
const MAX_ATTEMPTS = 50;

interface Fields {
  readonly title: string;
  readonly description: string;
  readonly state: string;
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
  const state = fields.state?.toLowerCase();
  if (title !== undefined) checkText("title", title);
  if (state !== undefined && !STATES.includes(state))
    throw new ModuleError("invalid", `board: "state" is one of ${STATES.join(", ")}`);
  if (commit && !/^[\da-f]{7,64}$/i.test(commit))
    throw new ModuleError("invalid", 'board: "commit" is the id of a git commit, in hex');
  return state === undefined ? fields : { ...fields, state };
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
  if (kept) return { ...kept.value, revision: kept.revision };
  throw new ModuleError("not_found", `the board ${board} has no task ${task}; board.listTasks shows those it has`);
}

export async function addTask(ctx: Context, request: { board: string } & Partial<Fields>): Promise<object> {
  await onBoard(ctx, "tasks", request.board);
  const signed = signedBy(ctx);
  return save(
    ctx,
    { ...checked(request), id: newId(), state: "todo", ...signed, updatedBy: signed.author, updatedAt: signed.at },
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
  const { state, assignee } = checked(request);
  const { items, next } = await (await onBoard<Task>(ctx, "tasks", request.board)).page(request);
  const tasks = items.map(({ value, revision }) => ({ ...value, revision }));
  return {
    tasks: tasks.filter(
      (task) => task.state === (state ?? task.state) && task.assignee === (assignee ?? task.assignee),
    ),
    next,
  };
}
