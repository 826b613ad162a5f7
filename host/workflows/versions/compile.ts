/** From a workflow's text to a version: checked against the tools and workflows there are, with all that it asks for. */

import { matchesName } from "../../../access/wildcards.ts";
import { YamlFile } from "../../../files/yaml-file.ts";
import { EVENT_NAMES, isEventName } from "../../../proto/events.ts";
import { PcxError } from "../../../proto/failure.ts";
import { type Declaration, shortName, type ToolDeclaration } from "../../../proto/module/declaration.ts";
import type { Path, ValidationError } from "../../../proto/validation.ts";
import type { Permission } from "../../../proto/workflow/documents.ts";
import { MAX_NESTING, WorkflowFile, type WorkflowSource } from "../../../proto/workflow/format.ts";
import { checkLayout } from "../language/check-layout.ts";
import { type Callee, checkTypes } from "../language/check-types.ts";
import { readLiterals } from "../language/literals.ts";
import { type Program, type ProgramStep, programOf } from "../language/program.ts";
import { adviceAmong, inputShape, outputShape, shapeOfSchema } from "../language/shapes.ts";
import { distinct, triggerPermissions } from "../permissions/coverage.ts";
import { reachOf } from "../permissions/reach.ts";

/** All that a run needs of its workflow. It is stored as a blob, and never changes. */
export interface Compiled {
  readonly source: string;
  readonly file: WorkflowFile;
  /** By step. A step that calls another workflow includes that workflow's permissions. */
  readonly asked: Readonly<Record<string, readonly Permission[]>>;
  readonly permissions: readonly Permission[];
  /** How many levels of workflows lie below it. */
  readonly nesting: number;
}

/** What a workflow can call. */
export interface CompileScope {
  readonly modules: readonly string[];
  readonly workflows: readonly string[];
  /** Set if those lists may be incomplete. It follows the errors of a workflow that names something not in them. */
  readonly caveat?: string;
  module(name: string): Promise<Declaration>;
  /** Its latest version, then the one that runs now if that is another. */
  workflow(name: string): Promise<readonly Compiled[]>;
}

export interface Draft {
  readonly source: string;
  readonly yaml: YamlFile;
  readonly file: WorkflowFile;
}

/** Fails as `invalid`, with a line for each mistake, as does `compile`. */
export function readDraft({ source, file = "workflow" }: WorkflowSource): Draft {
  const yaml = new YamlFile(file, source);
  return { source: yaml.text, yaml, file: yaml.check(WorkflowFile, readLiterals(yaml)) as WorkflowFile };
}

/** Finds the mistakes that show without knowing any tool or other workflow. */
export function checkAlone({ yaml, file }: Draft): void {
  const program = programOf(file);
  const errors = [...program.errors, ...checkLayout(program), ...checkTypes(program, () => [])];
  if (errors.length > 0) throw yaml.refusal(errors);
}

export async function compile({ source, yaml, file }: Draft, scopeOf: CompileScope): Promise<Compiled> {
  const program = programOf(file);
  const linker = new Linker(program, scopeOf);
  const linked = new Map<string, Linked[]>();
  for (const step of program.steps.values()) linked.set(step.id, await linker.link(step));
  const events = await linker.events();
  const errors = [
    ...program.errors,
    ...checkLayout(program),
    ...linker.errors,
    ...checkTypes(program, ({ id }) => linked.get(id) ?? []),
  ];
  if (linker.metUnknownName && scopeOf.caveat)
    throw new PcxError("invalid", `${yaml.refusal(errors).message}\n${scopeOf.caveat}`);
  if (errors.length > 0) throw yaml.refusal(errors);

  const asked = [...linked].map(([id, callees]) => [id, callees.flatMap(({ permissions }) => permissions)] as const);
  const permissions = distinct([...asked.flatMap(([, each]) => each), ...events]);
  return { source, file, asked: Object.fromEntries(asked), permissions, nesting: linker.nesting };
}

interface Linked extends Callee {
  readonly permissions: readonly Permission[];
}

/** Finds what each step's names stand for. */
class Linker {
  readonly errors: ValidationError[] = [];
  nesting = 0;
  metUnknownName = false;
  readonly #program: Program;
  readonly #around: CompileScope;

  constructor(program: Program, scopeOf: CompileScope) {
    this.#program = program;
    this.#around = scopeOf;
  }

  async link(step: ProgramStep): Promise<Linked[]> {
    const { id, kind, subject, spec } = step;
    if (kind !== "tool" && kind !== "workflow") return [];
    const isFixed = subject.kind === "constant";
    const patterns = isFixed ? [subject.value as string] : spec.within?.[kind];
    const path = isFixed || !patterns ? ["steps", id, kind] : ["steps", id, "within", kind];
    if (!patterns?.length) {
      this.#note(
        path,
        `is chosen by an expression, so list its choices or a pattern, as in within: { ${kind}: [a, b] }`,
      );
      return [];
    }
    if (isFixed && patterns[0]?.includes("*")) {
      this.#note(path, `must name one ${kind}; a pattern goes under within`);
      return [];
    }
    if (kind === "workflow") {
      this.#checkWithin(step, []);
      return this.#workflows(patterns, path);
    }
    const tools = await this.#declared("tools", patterns.map(shortName), path);
    if (tools.size > 0) this.#checkWithin(step, [...tools.values()]);
    return [...tools].map(([tool, { input, output, effect, reach, through }]) => ({
      input: shapeOfSchema(input),
      output: shapeOfSchema(output),
      permissions: [{ tool, effect, reach: reachOf(step, tool, reach, this.errors), ...(through && { through }) }],
    }));
  }

  async events(): Promise<Permission[]> {
    const events: string[] = [];
    for (const [at, { spec }] of this.#program.triggers.entries()) {
      if (!spec.event) continue;
      const path = ["on", at, "event"];
      const [source = ""] = spec.event.split(".");
      const builtIn = EVENT_NAMES.filter((name) => name.startsWith(`${source}.`));
      if (isEventName(spec.event)) events.push(spec.event);
      else if (builtIn.length > 0 && !this.#around.modules.includes(source))
        this.#note(path, `there is no event ${spec.event}; ${adviceAmong(spec.event, builtIn, `events of ${source}`)}`);
      else events.push(...(await this.#declared("events", [shortName(spec.event)], path)).keys());
    }
    return events.map((event) => ({ event }));
  }

  /** By full name. A pattern stands for those that match it today. */
  async #declared<List extends "tools" | "events">(
    list: List,
    patterns: readonly string[],
    path: Path,
  ): Promise<Map<string, Declaration[List][number]>> {
    const found = new Map<string, Declaration[List][number]>();
    for (const pattern of patterns) {
      const [modulePattern = ""] = pattern.split(".");
      const modules = this.#around.modules.filter((name) => matchesName(modulePattern, name));
      const known = new Map<string, Declaration[List][number]>();
      for (const module of modules)
        for (const each of (await this.#around.module(module))[list]) known.set(`${module}.${each.name}`, each);
      const matching = [...known].filter(([name]) => matchesName(pattern, name));
      for (const [name, each] of matching) found.set(name, each);
      if (modules.length === 0)
        this.#noteUnknown(path, `module ${modulePattern}`, adviceAmong(modulePattern, this.#around.modules, "modules"));
      else if (matching.length === 0) {
        const advice =
          known.size > 0
            ? adviceAmong(pattern, [...known.keys()], `${list} of ${modulePattern}`)
            : `${modulePattern} has no ${list}, and ${await this.#adviceFromAllModules(list, pattern)}`;
        this.#note(path, `there is no ${list.slice(0, -1)} ${pattern}; ${advice}`);
      }
    }
    return found;
  }

  async #adviceFromAllModules(list: "tools" | "events", word: string): Promise<string> {
    const { modules } = this.#around;
    const declared = await Promise.all(modules.map((module) => this.#around.module(module).catch(() => undefined)));
    const known = modules.flatMap((module, at) => declared[at]?.[list].map(({ name }) => `${module}.${name}`) ?? []);
    const what = declared.includes(undefined) ? `${list} of the modules that are ready` : list;
    return adviceAmong(word, known, what);
  }

  async #workflows(patterns: readonly string[], path: Path): Promise<Linked[]> {
    const own = this.#program.file.name;
    const others = this.#around.workflows.filter((name) => name !== own);
    const named = (pattern: string): string[] => others.filter((name) => matchesName(pattern, name));
    for (const pattern of patterns.filter((each) => named(each).length === 0)) {
      if (pattern === own) this.#note(path, "a workflow cannot call itself");
      else this.#noteUnknown(path, `workflow ${pattern}`, adviceAmong(pattern, others, "other workflows"));
    }
    const linked: Linked[] = [];
    for (const workflow of new Set(patterns.flatMap(named))) {
      const versions = await this.#around.workflow(workflow);
      const [latest] = versions;
      const below = versions.flatMap(({ permissions }) => permissions).filter((each) => !("event" in each));
      if (!latest || below.some((each) => "workflow" in each && each.workflow === own)) {
        this.#note(path, `${workflow} leads back to ${own}, in a cycle; break it`);
        continue;
      }
      this.nesting = Math.max(this.nesting, latest.nesting + 1);
      if (latest.nesting >= MAX_NESTING)
        this.#note(path, `workflows may call each other ${MAX_NESTING} deep, and no more`);
      const shapes = { input: inputShape(latest.file), output: outputShape(latest.file) };
      linked.push({ ...shapes, permissions: distinct([{ workflow }, ...below]) });
    }
    return linked;
  }

  #checkWithin({ id, kind, spec }: ProgramStep, tools: readonly ToolDeclaration[]): void {
    const known = [kind, ...new Set(tools.flatMap(({ reach }) => reach))];
    for (const key of Object.keys(spec.within ?? {}).filter((each) => !known.includes(each)))
      this.#note(["steps", id, "within", key], `needs no approval here; ${adviceAmong(key, known, "keys that do")}`);
  }

  #noteUnknown(path: Path, what: string, advice: string): void {
    this.metUnknownName = true;
    this.#note(path, `there is no ${what}; ${advice}`);
  }

  #note(path: Path, message: string): void {
    this.errors.push({ path, message });
  }
}

/**
 * Drafts that are added together may call each other. Each comes back by its name. If `onFailure` returns, that draft
 * is left out, and so are those that call it.
 */
export async function compileTogether(
  drafts: readonly Draft[],
  around: CompileScope,
  onFailure?: (draft: Draft, error: unknown) => void,
): Promise<Map<string, Compiled>> {
  const byName = new Map<string, Draft>();
  for (const draft of drafts) {
    const other = byName.get(draft.file.name)?.yaml.path;
    if (other)
      throw draft.yaml.refusal([{ path: ["name"], message: `is also the name in ${other}; give each its own` }]);
    byName.set(draft.file.name, draft);
  }
  const done = new Map<string, Compiled>();
  const failures = new Map<string, unknown>();
  const begun = new Set<string>();
  const scopeOf: CompileScope = {
    ...around,
    workflows: [...new Set([...around.workflows, ...byName.keys()])],
    async workflow(name) {
      const draft = byName.get(name);
      if (!draft) return around.workflow(name);
      if (!begun.has(name)) {
        begun.add(name);
        await compile(draft, scopeOf).then(
          (compiled) => done.set(name, compiled),
          (error: unknown) => failures.set(name, error),
        );
      }
      if (failures.has(name)) throw failures.get(name);
      // One that has begun and is not done is calling this one.
      return [done.get(name) ?? []].flat();
    },
  };
  for (const [name, draft] of byName)
    await scopeOf
      .workflow(name)
      .catch((error: unknown) => (onFailure ? onFailure(draft, error) : Promise.reject(error)));
  return done;
}

/** All that a person must approve before a version runs: what starts it, and what it does. */
export function requestedBy({ file, permissions }: Pick<Compiled, "file" | "permissions">): Permission[] {
  return [...triggerPermissions(file.on), ...permissions];
}
