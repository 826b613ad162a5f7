import { execFile } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { PCX, startPcx } from "../../pcx.ts";
import { judge, printTable, whole } from "../report.ts";
import { times } from "../sizes/input.ts";
import type { Suite } from "../suite.ts";
import { FACTOR } from "./sizes.ts";

const MS_A_TICK = 10;
const ROUNDS = 2;

interface Input {
  readonly title: string;
  readonly usual: number;
  /** Makes one more of it in the program's folder. */
  add?(project: string, at: number): void;
}

const ORIGINS: Input = { title: "Origins that need no proxy variable", usual: 20 };
/** At ten times the usual size, each is at its limit or just below. */
const INPUTS: readonly Input[] = [
  {
    title: "Folders that are searched for keys",
    usual: 9800,
    add: (project, at) => mkdirSync(join(project, `${at % 1000}`, `${at}`), { recursive: true }),
  },
  { title: "Hidden files", usual: 190, add: (project, at) => writeFileSync(join(project, `.env.${at}`), "") },
  ORIGINS,
];

/** What `pcx exec -- true` costs, with all its processes, at a usual size and at ten times that. */
export const execSizes: Suite = async ({ stage }) => {
  const callerWith = (origins: number): [string, object] => [
    `with-${origins}`,
    { hosts: times(origins, (at) => `h${at}.shop.test:8443`) },
  ];
  const callers = Object.fromEntries([0, ORIGINS.usual, ORIGINS.usual * FACTOR].map(callerWith));
  await startPcx(stage, { name: "up", args: ["up"], config: { callers } });
  const env = { PATH: process.env.PATH, HOME: join(stage.folder, "home") };
  mkdirSync(env.HOME);

  async function cpuMsAt(input: Input, size: number): Promise<number> {
    const cwd = join(stage.folder, `project-${size}`);
    mkdirSync(cwd);
    for (let at = 0; at < size; at++) input.add?.(cwd, at);
    const [node = "", ...pcx] = PCX;
    const flags = ["--data", join(stage.folder, "up"), "--caller", `with-${input === ORIGINS ? size : 0}`];
    let leastMs = Infinity;
    for (let round = 0; round < ROUNDS; round++) {
      const before = cpuMsOfEndedChildren();
      await promisify(execFile)(node, [...pcx, "exec", ...flags, "--", "true"], { cwd, env });
      leastMs = Math.min(leastMs, cpuMsOfEndedChildren() - before);
    }
    return leastMs;
  }

  const rows: { input: Input; usualMs: number; largeMs: number }[] = [];
  for (const input of INPUTS)
    rows.push({
      input,
      usualMs: await cpuMsAt(input, input.usual),
      largeMs: await cpuMsAt(input, input.usual * FACTOR),
    });
  printTable(rows, {
    Input: ({ input }) => input.title,
    "Usual size": ({ input }) => whole(input.usual),
    "CPU, ms": ({ usualMs }) => whole(usualMs),
    "CPU, ×10": ({ largeMs }) => whole(largeMs),
  });
  const growth = Math.max(...rows.map(({ usualMs, largeMs }) => largeMs / usualMs));
  // Stricter than in `sizes`, since starting costs the same at any size.
  judge(
    `ten times the job takes at most ${FACTOR} times the CPU time`,
    `${growth.toFixed(1)} times at worst`,
    growth <= FACTOR,
  );
};

function cpuMsOfEndedChildren(): number {
  const fields = readFileSync("/proc/self/stat", "utf8")
    .replace(/^.*\) /, "")
    .split(" ");
  return (Number(fields[13]) + Number(fields[14])) * MS_A_TICK;
}
