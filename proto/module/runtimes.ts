// What a custom module runs on, and what a node says of that.
import { z } from "zod";

export const RUNTIMES = ["deno", "python"] as const;
export type RuntimeName = (typeof RUNTIMES)[number];

export const CUSTOM_ENTRY_FILES = { deno: "module.ts", python: "module.py" } as const;
export const MAX_DEPENDENCIES = 1000;

export const Sha256 = z.string().regex(/^[0-9a-f]{64}$/);
const Words = z.string().max(2000);
const PackageName = z.string().regex(/^(@\w[\w.-]{0,213}\/)?\w[\w.-]{0,213}$/);

/** One wheel or npm tarball, checked against the lock file and stored as a blob. */
export const Dependency = z.object({
  name: PackageName,
  version: z.string().regex(/^\w[\w.+!-]{0,127}$/),
  /** The archive's name. A Python package may be listed once for each of its wheels. */
  file: Words,
  blob: Sha256,
  /** npm: each name that it imports, with the `NAME@VERSION` of the dependency that this stands for. */
  needs: z.record(PackageName, Words).optional(),
  /** npm: the module itself imports it, as the lock file's `specifiers` say. */
  direct: z.boolean().optional(),
});
export type Dependency = z.infer<typeof Dependency>;

export const CustomSource = z.object({
  /** The blob hash of its package. */
  custom: Sha256,
  runtime: z.enum(RUNTIMES),
  dependencies: z.array(Dependency).max(MAX_DEPENDENCIES),
  /** The `declarationHash` that was approved. A process that declares anything else is refused. */
  declared: Sha256.optional(),
});
export type CustomSource = z.infer<typeof CustomSource>;

export const DenoReport = z.object({ version: Words });
export type DenoReport = z.infer<typeof DenoReport>;

export const PythonReport = z.object({
  version: Words,
  freeThreaded: z.boolean(),
  /** As in a wheel's name: `x86_64` or `aarch64`. */
  machine: Words,
  libc: z.object({ name: z.enum(["glibc", "musl"]), version: Words }),
  markers: z.record(Words, Words).describe("The values of a requirement's markers, such as sys_platform."),
});
export type PythonReport = z.infer<typeof PythonReport>;

const Missing = z.object({ missing: Words.describe("How to get it.") });

export const RuntimesReport = z.object({ deno: DenoReport.or(Missing), python: PythonReport.or(Missing) });
export type RuntimesReport = z.infer<typeof RuntimesReport>;
