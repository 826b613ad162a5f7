import type { Context } from "../../bindings/typescript/index.ts";
import { Collection, type Paging } from "../memory/client.ts";
import { checkText, newId, onBoard, type Signed, signedBy } from "./boards.ts";
import { type OnTask, readTask } from "./tasks.ts";

/** A comment or a decision. Each is a document of its own, so that two who write at once never conflict. */
interface Note extends Signed {
  readonly id: string;
  readonly text: string;
  readonly task: string;
}

type NoteRequest = OnTask & { readonly text: string };

async function addNote(ctx: Context, notes: Collection<Note>, { text, task }: NoteRequest): Promise<Note> {
  const note = { id: newId(), text: checkText("text", text), task, ...signedBy(ctx) };
  await notes.put(note.id, note, 0);
  return note;
}

function commentsOn(ctx: Context, { board, task }: OnTask): Collection<Note> {
  return new Collection(ctx, "comments", board, task);
}

export async function comment(ctx: Context, request: NoteRequest): Promise<Note> {
  await readTask(ctx, request);
  return addNote(ctx, commentsOn(ctx, request), request);
}

export async function getTask(ctx: Context, request: OnTask & Paging): Promise<object> {
  const task = await readTask(ctx, request);
  const { items, next } = await commentsOn(ctx, request).page(request);
  return { task, comments: items.map(({ value }) => value), next };
}

export async function addDecision(ctx: Context, request: NoteRequest): Promise<Note> {
  if (request.task) await readTask(ctx, request);
  return addNote(ctx, await onBoard(ctx, "decisions", request.board), request);
}

export async function listDecisions(ctx: Context, request: { board: string } & Paging): Promise<object> {
  const { items, next } = await (await onBoard<Note>(ctx, "decisions", request.board)).page(request);
  return { decisions: items.map(({ value }) => value), next };
}
