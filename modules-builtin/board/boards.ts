import { randomBytes } from "node:crypto";
import { type Context, ModuleError } from "../../bindings/typescript/index.ts";
import { hasCode } from "../../proto/failure.ts";
import { Collection, type Paging } from "../memory/client.ts";

const NAME = /^[A-Za-z0-9][\w.-]{0,99}$/;

/** Who wrote something and when, as the host knows it. */
export interface Signed {
  readonly author: string;
  readonly at: string;
}

interface Board extends Signed {
  readonly name: string;
  readonly description: string;
}

export function signedBy({ sender: { kind, name } }: Context): Signed {
  return { author: kind === "caller" ? name : `${kind} ${name}`, at: new Date().toISOString() };
}

let lastIdAt = 0;

/** Ids sort by time, and need no counter shared between nodes. */
export function newId(): string {
  lastIdAt = Math.max(lastIdAt + 1, Date.now());
  return `${lastIdAt.toString(36)}${randomBytes(3).toString("hex")}`;
}

/** A name or an id becomes one part of a key. */
export function checkName(field: string, name: string): string {
  if (NAME.test(name)) return name;
  throw new ModuleError("invalid", `board: "${field}" is up to 100 letters, digits, '.', '_' or '-'`);
}

export function checkText(field: string, text: string): string {
  if (text.trim()) return text;
  throw new ModuleError("invalid", `board: "${field}" must not be empty`);
}

export async function createBoard(
  ctx: Context,
  { name, description }: Pick<Board, "name" | "description">,
): Promise<Board> {
  const board = { name, description, ...signedBy(ctx) };
  await new Collection<Board>(ctx, "boards").put(checkName("name", name), board, 0).catch((error: unknown) => {
    throw hasCode(error, "conflict")
      ? new ModuleError("conflict", `the board ${name} already exists; use it, or choose another name`)
      : error;
  });
  return board;
}

export async function listBoards(ctx: Context, paging: Paging): Promise<object> {
  const { items, next } = await new Collection<Board>(ctx, "boards").page(paging);
  return { boards: items.map(({ value }) => value), next };
}

/** What a board holds of one kind. Fails if there is no such board. */
export async function onBoard<T>(ctx: Context, kind: "tasks" | "decisions", board: string): Promise<Collection<T>> {
  if (await new Collection(ctx, "boards").get(checkName("board", board))) return new Collection<T>(ctx, kind, board);
  throw new ModuleError("not_found", `there is no board ${board}; board.list shows them, and board.create makes one`);
}
