/** What the configuration holds of custom modules, and what the API says of them. */
import { z } from "zod";
import type { Named } from "../config/documents.ts";
import type { Failure } from "../failure.ts";
import { BaseUrl, Name, numeric } from "../fields.ts";
import { ModuleShape } from "../module/config.ts";
import type { Declaration } from "../module/declaration.ts";
import { type CustomSource, RUNTIMES } from "../module/runtimes.ts";
import { TestRun } from "../module/trial.ts";
import type { Approval } from "./approvals.ts";

export const APPROVAL_KIND = "module";

const RegistrySpec = z.union([
  BaseUrl,
  z.strictObject({
    connection: Name.describe("Of the workspace default. It holds the key, `private` and `tls`."),
    path: z
      .string()
      .startsWith("/")
      .max(1000)
      .optional()
      .describe("Where the registry is, below the connection's url."),
  }),
]);

/** The `customModules` key of `pcx.yaml`. */
export const CustomPolicy = ModuleShape.pick({ labels: true, limits: true }).extend({
  registries: z
    .record(z.string().regex(/^(npm|pypi|@[\w.-]+)$/, "write npm, pypi, or an npm scope such as @corp"), RegistrySpec)
    .optional()
    .describe("Default: those that npm and uv use on the gateway's machine."),
  native: z
    .record(Name, z.union([z.string().regex(/^\d[\w.+!]*$/), z.literal(false)], "write a version in quotes, or false"))
    .optional()
    .describe("Changes the list of native Python packages: the one version of each, or false to take it off."),
});
export type CustomPolicy = z.infer<typeof CustomPolicy>;

export interface CustomModuleDocument extends Named {
  /** The number of the last version that was installed. */
  readonly latest: number;
  readonly serving?: number | undefined;
  readonly disabled?: boolean | undefined;
}

export interface VersionDocument extends Named, Pick<Declaration, "version" | "uses" | "connections" | "dirs"> {
  readonly number: number;
  readonly source: CustomSource;
  /** The blob that holds its `Trial`. */
  readonly trial: string;
  readonly tests: TestRun["status"];
  readonly installedBy: string;
  readonly installedAt: string;
  /** The id of its request. */
  readonly request: string;
  /** Kept here so that it can be rolled back to when the request itself is long gone. */
  readonly approval?: Approval | undefined;
}

export const Version = z.object({
  number: z.number(),
  version: z.string().describe("As the module declares it."),
  status: z.enum(["serving", "approved", "pending", "rejected", "withdrawn", "superseded"]),
  runtime: z.enum(RUNTIMES),
  package: z.string().describe("The SHA-256 of its package."),
  packages: z.array(z.string()).describe("Its dependencies, as NAME@VERSION."),
  tests: TestRun.shape.status,
  approval: z.string(),
  installedBy: z.string(),
  installedAt: z.string(),
});
export type Version = z.infer<typeof Version>;

export const Review = Version.extend({
  testOutput: z.string(),
  files: z.array(
    z.object({ path: z.string(), size: z.number(), text: z.string().optional(), base64: z.string().optional() }),
  ),
  against: z.number().optional().describe("The number of the version that `difference` starts from."),
  difference: z.string().describe("A unified diff. With nothing to start from, every file is new."),
});
export type Review = z.infer<typeof Review>;

const VersionNumber = numeric(z.int().positive());

export const ReviewQuery = z.strictObject({
  number: VersionNumber.optional().describe("Default: the last that was installed."),
});

export const Rollback = z.strictObject({
  number: VersionNumber.optional().describe("Default: the approved version before the one that serves."),
});

/** A module's folder, given in one of three ways. */
export interface Submission {
  /** A granted directory, and a folder below it. */
  readonly dir?: string;
  readonly path?: string;
  /** By path. */
  readonly files?: Readonly<Record<string, string>>;
  readonly binaryFiles?: Readonly<Record<string, Uint8Array>>;
  /** A gzipped tar. */
  readonly package?: Uint8Array;
}

/** One call of `modules.test` or `modules.install`. */
export interface InstallJob {
  readonly callId: string;
  readonly signal: AbortSignal;
  progress(message: string): void;
}

export type InstallEvent<Result> = { readonly progress?: string; readonly result?: Result; readonly failure?: Failure };

export interface Tested {
  readonly name: string;
  readonly version: string;
  readonly runtime: string;
  readonly tools: readonly string[];
  readonly packages: readonly string[];
  readonly tests: TestRun;
}

export interface Installed extends Tested {
  /** Null if exactly this is what serves already. */
  readonly approval: string | null;
  readonly number: number;
}
