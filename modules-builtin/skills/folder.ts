import { FAILSAFE_SCHEMA, load, type YAMLException } from "js-yaml";
import { ModuleError } from "../../bindings/typescript/index.ts";
import { KiB } from "../../proto/units.ts";

export const INSTRUCTIONS = "SKILL.md";
export const MAX_FILES = 200;
export const MAX_FILE_BYTES = 256 * KiB;
const MAX_PATH_LENGTH = 500;
const MAX_DESCRIPTION_LENGTH = 1024;
const NAME = /^(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*$/;

export interface File {
  readonly path: string;
  readonly content?: string;
  readonly data?: Uint8Array;
}

export interface Folder {
  readonly name: string;
  readonly description: string;
  readonly instructions: string;
  readonly others: readonly File[];
}

function wrong(problem: string): ModuleError {
  return new ModuleError("invalid", `skills.add: ${problem}`);
}

export function isInstructions(path: string): boolean {
  return path.toLowerCase() === INSTRUCTIONS.toLowerCase();
}

export function isSkillName(name: string): boolean {
  return NAME.test(name);
}

export function readFolder(files: readonly File[]): Folder {
  if (files.length > MAX_FILES)
    throw new ModuleError("too_large", `skills.add: a skill has at most ${MAX_FILES} files`);
  for (const file of files) checkFile(file);
  if (new Set(files.map(({ path }) => path.toLowerCase())).size < files.length)
    throw wrong('two "files" have one path');
  const main = files.find(({ path }) => isInstructions(path));
  if (!main) throw wrong(`"files" must hold ${INSTRUCTIONS}`);
  const instructions = new TextDecoder().decode(main.data ?? Buffer.from(main.content ?? "")).replaceAll("\r\n", "\n");
  return { ...frontMatterOf(instructions), instructions, others: files.filter((file) => file !== main) };
}

function checkFile({ path, content = "", data }: File): void {
  if (path.length > MAX_PATH_LENGTH || path.split(/[/\\]/).some((part) => ["", ".", ".."].includes(part))) {
    throw wrong(`the path ${JSON.stringify(path.slice(0, 100))} must be relative, with no . or ..`);
  }
  if ((data?.length ?? Buffer.byteLength(content)) > MAX_FILE_BYTES) {
    throw new ModuleError("too_large", `skills.add: ${path} is over ${MAX_FILE_BYTES / KiB} KB; split it`);
  }
}

function frontMatterOf(text: string): Pick<Folder, "name" | "description"> {
  const yaml = /^---[ \t]*\n(.*?)\n---[ \t]*(\n|$)/s.exec(text.trimStart())?.[1];
  if (yaml === undefined) throw wrong(`${INSTRUCTIONS} must start with name and description, between two lines of ---`);
  let fields: { name?: unknown; description?: unknown } | null;
  try {
    fields = load(yaml, { schema: FAILSAFE_SCHEMA }) as typeof fields;
  } catch (error) {
    throw wrong(
      `the front matter of ${INSTRUCTIONS} is not YAML (${(error as YAMLException).reason}); quote a value that holds a colon`,
    );
  }
  const { name, description } = fields ?? {};
  if (typeof name !== "string" || !isSkillName(name))
    throw wrong("a skill's name is up to 64 small letters, digits and single hyphens");
  if (typeof description !== "string" || !description.trim() || description.length > MAX_DESCRIPTION_LENGTH) {
    throw wrong(`a skill's description says when to use it, in up to ${MAX_DESCRIPTION_LENGTH} characters`);
  }
  return { name, description: description.trim() };
}
