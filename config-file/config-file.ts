import { existsSync } from "node:fs";
import { z } from "zod";
import { YamlFile } from "../files/yaml-file.ts";
import { Manifest } from "../proto/config/manifest.ts";
import { Settings } from "../proto/config/settings.ts";
import type { ValidationError } from "../proto/validation.ts";
import { CheckedSettings } from "./checked-settings.ts";
import { deadRulesIn } from "./dead-rules.ts";
import { Filler, isServerArgument } from "./filler.ts";

export const DEFAULT_CONFIG_FILE = "pcx.yaml";

const Keys = z.strictObject(
  Object.fromEntries(Object.keys({ ...Settings.shape, ...Manifest.shape }).map((key) => [key, z.unknown().optional()])),
);

/** `pcx.yaml`. Each half is filled in only when it is asked for, so a gateway needs none of the fleet's secrets. */
export class ConfigFile {
  /** What has been read so far, this file included. */
  readonly files: Set<string>;
  readonly #file: YamlFile;
  readonly #sections: [key: string, value: unknown][];

  /** With no path, `pcx.yaml` if it is there. */
  static find(path: string | undefined): ConfigFile | undefined {
    return path !== undefined || existsSync(DEFAULT_CONFIG_FILE) ? new ConfigFile(path) : undefined;
  }

  constructor(path = DEFAULT_CONFIG_FILE) {
    this.files = new Set([path]);
    this.#file = new YamlFile(path);
    const value = this.#file.valueWith(({ typed, value }, path) => (isServerArgument(path) ? typed : value));
    // A section whose entries are all commented out is null.
    this.#sections = Object.entries(this.#file.check(Keys, value) ?? {}).filter(([, value]) => value !== null);
  }

  settings(): Settings {
    return this.#read(CheckedSettings) as Settings;
  }

  manifest(): Manifest {
    return this.#read(Manifest) as Manifest;
  }

  /** Checks both halves with no secret at hand. Returns what could not be filled in, and so was not checked. */
  check(): ValidationError[] {
    const missing: ValidationError[] = [];
    this.#read(CheckedSettings, missing);
    this.#read(Manifest, missing);
    return missing;
  }

  /** The manifest, filled in as far as it can be here. Call it once `check` has passed. */
  unchecked(): Manifest {
    return new Filler(this.#file.path).fill(this.#half(Manifest)) as Manifest;
  }

  /** A line for each rule that can never match. Call it once `check` has passed. */
  warnings(): string[] {
    const dead = deadRulesIn(this.unchecked());
    return dead.length > 0 ? this.#file.refusal(dead).message.split("\n") : [];
  }

  /** The other files that it names: those that may hold a secret, and the modules and workflows that pcx runs. */
  namedPaths(): { secrets: string[]; code: string[] } {
    const filler = new Filler(this.#file.path);
    filler.fill(Object.fromEntries(this.#sections));
    const under = (keys: RegExp): string[] => filler.paths.flatMap(([at, path]) => (keys.test(at) ? path : []));
    const code = under(/^(workspaces \S+ )?(modules \S+ (path|code|command|openapi file)|workflows)/);
    return {
      secrets: [...filler.files.keys(), ...under(/^(tls|nats|denyFile)/)],
      code: code.map((path) => path.replace(/\/[^/]*\*.*/, "")),
    };
  }

  /** The manifest with nothing but its workflows, which needs no secret. Undefined if it names none. */
  workflowsAlone(): Manifest | undefined {
    const { workflows, workspaces } = Object.fromEntries(this.#sections) as Manifest;
    const others = Object.entries(workspaces ?? {}).filter(([, workspace]) => workspace.workflows);
    if (!workflows && others.length === 0) return undefined;
    const alone = others.map(([name, workspace]) => [name, { workflows: workspace.workflows }]);
    return fillAndCheck(this.#file, Manifest, { workflows, workspaces: Object.fromEntries(alone) }, { missing: [] });
  }

  /** Fills in and checks only what `choose` takes from the file as it is written. */
  excerpt<T>(schema: z.ZodType<T>, choose: (whole: Record<string, unknown>) => unknown): T {
    return fillAndCheck(this.#file, schema, choose(Object.fromEntries(this.#sections))) as T;
  }

  #read<T>(schema: z.ZodType<T> & { shape: object }, missing?: ValidationError[]): T | undefined {
    return fillAndCheck(this.#file, schema, this.#half(schema), { files: this.files, missing });
  }

  #half({ shape }: { shape: object }): object {
    return Object.fromEntries(this.#sections.filter(([key]) => key in shape));
  }
}

/** With a list for `missing`, what cannot be filled in goes there, and is not an error. */
export function fillAndCheck<T>(
  file: YamlFile,
  schema: z.ZodType<T>,
  value: unknown,
  { files, missing }: { files?: Set<string>; missing?: ValidationError[] | undefined } = {},
): T | undefined {
  const filler = new Filler(file.path);
  const filled = filler.fill(value);
  for (const read of filler.files.keys()) files?.add(read);
  const errors = [...filler.errors, ...(missing ? [] : filler.missing)];
  if (errors.length > 0) throw file.refusal(errors);
  for (const unfilled of filler.missing) missing?.push(unfilled);
  const unknowable = new Set(filler.missing.map(({ path }) => path.join(" ")));
  return file.check(schema, filled, ({ path }) => unknowable.has(path.join(" ")));
}

/** One connection's or caller's keys, from a file of their own. */
export function readSpecFile(path: string): object {
  const file = new YamlFile(path);
  return fillAndCheck(file, z.record(z.string(), z.unknown()), file.value) as object;
}
