import type { Module } from "../bindings/typescript/index.ts";
import { createFilesModule } from "./files/index.ts";
import { createGitModule } from "./git/index.ts";
import { createProcessModule } from "./process/index.ts";

/**
 * The built-ins that run on node agents. A node starts `NAME/module.ts`, with the messages in `NAME/proto/`.
 * `create().inProcess().declaration` says what one declares, with no node.
 */
export const SANDBOXED_BUILT_INS: Readonly<Record<string, () => Module>> = {
  files: createFilesModule,
  git: createGitModule,
  process: createProcessModule,
};
