import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { type Context, Effect, Module, ModuleError } from "../../bindings/typescript/index.ts";
import { Collection, type Paging } from "../memory/client.ts";
import { type File, INSTRUCTIONS, isInstructions, isSkillName, readFolder } from "./folder.ts";

const RPC = "/pcx.skills.v1.Skills";
const SHIPPED = ["module-builder", "workflow-builder"];

interface Skill {
  readonly name: string;
  readonly description: string;
  readonly instructions: string;
  /** The other files, each kept under its place in this list. */
  readonly paths: readonly string[];
  /** Where they are kept. It is new for each version, so a reader never sees half of one. */
  readonly folder: string;
}

/** `data` is in base64. */
type KeptFile = { readonly content?: string | undefined; readonly data?: string | undefined };

const skillsOf = (ctx: Context): Collection<Skill> => new Collection(ctx, "skills");
const filesOf = (ctx: Context, { folder }: Skill): Collection<KeptFile> => new Collection(ctx, "files", folder);

export function createSkillsModule(): Module {
  return new Module({
    id: "post-cortex.skills",
    version: "1.0.0",
    description: "Keeps a library of skills for agents.",
    proto: new URL("proto/skills.proto", import.meta.url),
    grants: { memory: true },
    uses: ["post-cortex.memory"],
  })
    .tool(`${RPC}/Add`, { effect: Effect.WRITE, required: ["files"] }, add)
    .tool(`${RPC}/List`, { effect: Effect.READ }, page)
    .tool(`${RPC}/Search`, { effect: Effect.READ, required: ["query"] }, page)
    .tool(`${RPC}/Read`, { effect: Effect.READ, required: ["name"] }, read)
    .tool(`${RPC}/Delete`, { effect: Effect.WRITE, required: ["name"] }, remove);
}

function summaryOf({ name, description, paths }: Skill): object {
  return { name, description, files: [INSTRUCTIONS, ...paths] };
}

async function add(ctx: Context, { files }: { files: File[] }): Promise<object> {
  const { others, ...about } = readFolder(files);
  const skill = { ...about, paths: others.map(({ path }) => path), folder: randomUUID() };
  const earlier = await skillsOf(ctx).get(skill.name);
  try {
    for (const [index, { content, data }] of others.entries()) {
      await filesOf(ctx, skill).put(String(index), { content, data: data && Buffer.from(data).toString("base64") });
    }
    await skillsOf(ctx).put(skill.name, skill, earlier?.revision ?? 0);
  } catch (error) {
    if (error instanceof ModuleError && ["conflict", "too_large"].includes(error.kind)) await deleteFiles(ctx, skill);
    throw error;
  }
  if (earlier) await deleteFiles(ctx, earlier.value);
  return summaryOf(skill);
}

async function page(ctx: Context, request: Paging & { query?: string }): Promise<object> {
  const { items, next } = await skillsOf(ctx).page(request, request.query);
  return { skills: items.map(({ value }) => summaryOf(value)), next };
}

async function named(ctx: Context, name: string): Promise<Skill> {
  const kept = isSkillName(name) && (await skillsOf(ctx).get(name));
  if (kept) return kept.value;
  throw new ModuleError("not_found", `there is no skill ${JSON.stringify(name.slice(0, 100))}; skills.list shows them`);
}

async function read(ctx: Context, { name, path }: { name: string; path: string }): Promise<object> {
  const wantsInstructions = path === "" || isInstructions(path);
  const shipped = wantsInstructions ? await readShipped(name) : undefined;
  if (shipped && !(await skillsOf(ctx).get(name))) return { path: INSTRUCTIONS, content: shipped };
  const skill = await named(ctx, name);
  if (wantsInstructions) return { path: INSTRUCTIONS, content: skill.instructions };
  const file = await filesOf(ctx, skill).get(String(skill.paths.indexOf(path)));
  if (file) return { path, ...file.value };
  throw new ModuleError(
    "not_found",
    `the skill ${name} has no such file; it has: ${[INSTRUCTIONS, ...skill.paths].join(", ")}`,
  );
}

async function remove(ctx: Context, { name }: { name: string }): Promise<void> {
  const skill = await named(ctx, name);
  await skillsOf(ctx).delete(name);
  await deleteFiles(ctx, skill);
}

function deleteFiles(ctx: Context, skill: Skill): Promise<unknown> {
  return Promise.all(skill.paths.map((_, index) => filesOf(ctx, skill).delete(String(index))));
}

/** The instructions of a skill that comes with pcx. One of the same name in the library takes its place. */
async function readShipped(name: string): Promise<string | undefined> {
  return SHIPPED.includes(name) ? readFile(new URL(`${name}.skill.md`, import.meta.url), "utf8") : undefined;
}
