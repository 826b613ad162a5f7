import { closeSync, constants } from "node:fs";
import { type Context, Effect, Module, ModuleError } from "../../bindings/typescript/index.ts";
import { LARGE_BYTES, roomForLargeReply } from "../../bindings/typescript/large-messages.ts";
import type { FailureCode } from "../../proto/failure.ts";
import { directoryNamed } from "../../proto/module/grants.ts";
import { AS_FOLDER, openBeneath } from "./beneath.ts";
import { type Edit, editText, isText, readBytes, replaceBytes, sizeOf } from "./contents.ts";
import { type Listing, listFolder, type Search, searchFolder } from "./folders.ts";

const { O_CREAT, O_RDONLY, O_RDWR, O_WRONLY } = constants;
const RPC = "/pcx.files.v1.Files";

const REASONS: Readonly<Record<string, readonly [FailureCode, string]>> = {
  ENOENT: ["not_found", "it does not exist"],
  EISDIR: ["invalid", "it is a folder"],
  ENOTDIR: ["invalid", "it, or a part of its path, is not a folder"],
  ENXIO: ["invalid", "it is not a plain file"],
  ENAMETOOLONG: ["invalid", "its name is too long"],
  ELOOP: ["conflict", "it changed as it was opened; try again"],
  EACCES: ["denied", "its permissions keep the module out"],
  ENOSPC: ["unavailable", "the disk is full"],
};

interface Place {
  readonly dir: string;
  readonly path: string;
}

export function createFilesModule(): Module {
  const reads = { effect: Effect.READ, reach: ["dir"] };
  const writes = { effect: Effect.WRITE, reach: ["dir"] };
  return new Module({
    id: "post-cortex.files",
    version: "1.0.0",
    description: "Lists, reads, writes, edits and searches files in the directories that you were given.",
    proto: new URL("proto/files.proto", import.meta.url),
    grants: { files: [{ name: "*", write: true }] },
  })
    .tool(`${RPC}/List`, reads, list)
    .tool(`${RPC}/Read`, { ...reads, required: ["dir", "path"] }, read)
    .tool(`${RPC}/Write`, { ...writes, required: ["dir", "path"] }, write)
    .tool(`${RPC}/Edit`, { ...writes, required: ["dir", "path", "oldText", "newText"] }, edit)
    .tool(`${RPC}/Search`, { ...reads, required: ["dir", "query"] }, search)
    .tool(`${RPC}/Pack`, { ...reads, required: ["dir"] }, pack);
}

async function list(ctx: Context, request: Place & { after: string }): Promise<Listing> {
  if (request.dir || request.path) return withOpen(ctx, request, AS_FOLDER, (fd) => listFolder(fd, request.after));
  return { entries: ctx.directories.map(({ name, write }) => ({ name, type: "directory", writable: write })) };
}

function read(ctx: Context, request: Place & { offset: number | bigint; length?: number | bigint }): Promise<object> {
  const length = request.length === undefined ? undefined : Number(request.length);
  return withOpen(ctx, request, O_RDONLY, async (file) => {
    if (Math.min(sizeOf(file), length ?? Number.POSITIVE_INFINITY) > LARGE_BYTES) await roomForLargeReply();
    const bytes = readBytes(file, Number(request.offset), length);
    return { ...(isText(bytes) ? { content: bytes.toString() } : { data: bytes }), size: sizeOf(file) };
  });
}

function write(
  ctx: Context,
  { content, data, ...place }: Place & { content?: string; data?: Buffer },
): Promise<object> {
  const bytes = content === undefined ? data : Buffer.from(content);
  if (!bytes) throw new ModuleError("invalid", 'files.write: "content" or "data" is required');
  return withOpen(ctx, place, O_WRONLY | O_CREAT, (file) => {
    replaceBytes(file, bytes);
    return { size: bytes.length };
  });
}

function edit(ctx: Context, request: Place & Edit): Promise<object> {
  return withOpen(ctx, request, O_RDWR, (file) => ({ replaced: editText(file, request) }));
}

function search(ctx: Context, request: Place & Search): Promise<object> {
  return withOpen(ctx, request, AS_FOLDER, (folder) => searchFolder(folder, request, ctx.signal));
}

async function pack(ctx: Context, request: Place): Promise<object> {
  const [{ packOpenFolder }] = await Promise.all([import("./pack.ts"), roomForLargeReply()]);
  return withOpen(ctx, request, AS_FOLDER, async (folder) => ({ package: await packOpenFolder(folder) }));
}

async function withOpen<Result>(
  ctx: Context,
  { dir, path }: Place,
  flags: number,
  use: (opened: number) => Result | Promise<Result>,
): Promise<Result> {
  const directory = directoryNamed(ctx.directories, dir, { write: (flags & (O_WRONLY | O_RDWR)) !== 0 });
  let opened: number | undefined;
  try {
    opened = openBeneath(directory.path, path, flags);
    return await use(opened);
  } catch (error) {
    const { code = "" } = error as NodeJS.ErrnoException;
    const reason = error instanceof ModuleError ? ([error.kind, error.message] as const) : REASONS[code];
    if (!reason) throw error;
    throw new ModuleError(reason[0], `${JSON.stringify(path.slice(0, 500))} in ${dir}: ${reason[1]}`);
  } finally {
    if (opened !== undefined) closeSync(opened);
  }
}
