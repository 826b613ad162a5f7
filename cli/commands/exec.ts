import type { Command } from "commander";
import { action, collect } from "../action.ts";
import type { ExecOptions } from "../exec/exec.ts";

export function addExecCommand(program: Command): void {
  program
    .command("exec")
    .description("run a program that holds no key, and has the gateway as its only way out")
    .usage("[options] -- <command...>")
    .argument("<command...>", "the program and its arguments")
    .option("--caller <name>", "whose rights it has (default: the caller of PCX_TOKEN)")
    .option("--read <path>", "a file or folder that it may also read; repeatable", collect)
    .option("--write <path>", "one that it may also change; repeatable", collect)
    .option("--env <name[=value]>", "a variable to pass on or to set; repeatable", collect)
    .option("--gateway <url>", "where to reach a gateway (default: where the host says)")
    .action(action<ExecOptions>(async ({ options }, ...argv) => (await import("../exec/exec.ts")).exec(options, argv)));
}
