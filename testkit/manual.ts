/** Reads examples out of the Markdown, and runs them as a reader would. */
import { readFileSync, symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { globSync } from "tinyglobby";
import { launch, type Outcome, PCX, type Running, type RunOptions } from "./pcx.ts";
import { scratchFolder } from "./scratch.ts";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));
export const PAGES = globSync("**/*.md", { cwd: ROOT, ignore: ["**/node_modules", "dist"] });

export function readPage(page: string): string {
  return readFileSync(join(ROOT, page), "utf8");
}

export function blocksIn(markdown: string, language: string): string[] {
  return Array.from(markdown.matchAll(new RegExp(`^\`{3}${language}\n(.*?)^\`{3}`, "gms")), ([, text = ""]) => text);
}

/** The first block in that language below the heading. */
export function blockIn(page: string, heading: string, language: string): string {
  const [, below = ""] = readPage(page).split(`# ${heading}\n`);
  const [block] = blocksIn(below, language);
  if (!block) throw new Error(`${page} has no ${language} block below "${heading}"`);
  return block;
}

/** A line that ends in a backslash goes on in the next. */
export function commandsIn(page: string, heading: string): string[] {
  return blockIn(page, heading, "sh")
    .trim()
    .split(/(?<!\\)\n/);
}

function withPcxOnPath({ cwd, env }: RunOptions): { cwd?: string; env: Record<string, string> } {
  const bin = scratchFolder();
  symlinkSync(PCX, join(bin, "pcx"));
  return { cwd, env: { PATH: [bin, process.env.PATH].join(delimiter), ...env } };
}

/** A command that ends in `&`. It takes the shell's place, so that it ends with the test. */
export function startInShell(command: string, options: RunOptions): Running {
  return launch("sh", ["-c", `exec ${command.replace(/ &$/, "")}`], withPcxOnPath(options));
}

/** Each in a shell with `pcx` on its PATH. Variables carry over, and `apr_…` or `req_…` is the approval that was last printed. */
export async function follow(commands: readonly string[], shell: RunOptions): Promise<Outcome[]> {
  const options = withPcxOnPath(shell);
  const outcomes: Outcome[] = [];
  let approval = "";
  for (const command of commands) {
    const variable = /^(\w+)=\$\(.*\)$/s.exec(command)?.[1];
    const line = variable ? `${command} && printf %s "$${variable}"` : command.replace(/(apr|req)_…/, approval);
    const outcome = await launch("sh", ["-c", line], options).exited;
    if (variable) options.env[variable] = outcome.stdout;
    approval = /\b(apr|req)_\w+/.exec(outcome.stdout)?.[0] ?? approval;
    outcomes.push(outcome);
  }
  return outcomes;
}
