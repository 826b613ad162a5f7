/** The built `pcx`, run as its users run it. `npm test` builds first. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { dump } from "js-yaml";
import { type Client, createClient, type LogQuery, type LogRecord } from "../client/index.ts";
import { type Answer, type Asking, ask } from "./http.ts";
import { atEnd } from "./lifetime.ts";
import { scratchFolder } from "./scratch.ts";

export const PCX = fileURLToPath(new URL("../dist/cli/main.js", import.meta.url));

/** The token of the caller `ci`, which has every connection unless the test declares its own callers. */
export const TOKEN = "ci-token-0123456789abcdefghij";
export const ANY_PORTS = { listen: "127.0.0.1:0", admin: "127.0.0.1:0", metrics: "127.0.0.1:0" };

export interface RunOptions {
  readonly cwd?: string;
  readonly env?: Record<string, string>;
  readonly input?: string;
  /** A command that runs `pcx` in its own place, such as `unshare`. */
  readonly via?: readonly string[];
  /** Another build's `main.js`. */
  readonly pcx?: string;
}

export interface Outcome {
  readonly code: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

export interface Running {
  readonly child: ChildProcess;
  stdout(): string;
  stderr(): string;
  readonly exited: Promise<Outcome>;
  stop(signal?: NodeJS.Signals): Promise<Outcome>;
}

/** Any program, which is killed if it outlives the test. */
export function launch(program: string, args: readonly string[], { cwd, env, input }: RunOptions = {}): Running {
  const own = Object.entries(process.env).filter(([name]) => !/^PCX_|_proxy$/i.test(name));
  const child = spawn(program, args, { cwd, env: { ...Object.fromEntries(own), ...env } });
  const heard = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"] as const)
    child[stream].setEncoding("utf8").on("data", (text) => (heard[stream] += text));
  child.stdin.on("error", () => {}).end(input);
  const exited = once(child, "close").then(([code]) => ({ code, ...heard }));
  const stop = (signal: NodeJS.Signals = "SIGTERM"): Promise<Outcome> => {
    child.kill(signal);
    return exited;
  };
  atEnd(async () => void (await stop("SIGKILL")));
  return { child, stdout: () => heard.stdout, stderr: () => heard.stderr, exited, stop };
}

export function launchPcx(args: readonly string[], options?: RunOptions): Running {
  const [program, ...rest] = [...(options?.via ?? []), process.execPath, options?.pcx ?? PCX, ...args];
  return launch(program as string, rest, options);
}

export function runPcx(args: readonly string[], options?: RunOptions): Promise<Outcome> {
  return launchPcx(args, options).exited;
}

export function jsonLines(text: string): unknown[] {
  return text.split("\n").flatMap((line) => (line ? JSON.parse(line) : []));
}

/** What `up`, `host`, `gateway` and `node` print when they are ready. Each has only its own fields. */
export interface Ready {
  readonly name: string;
  readonly gateway: string;
  readonly admin: string;
  readonly metrics: string;
}

export async function whenReady(running: Running): Promise<Running & Ready> {
  await Promise.race([once(running.child.stdout as NodeJS.EventEmitter, "data"), running.exited]);
  const ready = jsonLines(running.stdout())[0] as Ready | undefined;
  if (!ready?.name) throw new Error(`pcx did not start: ${(await running.exited).stderr}`);
  return { ...running, ...ready };
}

export function writeConfig(folder: string, config: object): void {
  writeFileSync(join(folder, "pcx.yaml.new"), dump(config, { skipInvalid: true, noRefs: true }));
  renameSync(join(folder, "pcx.yaml.new"), join(folder, "pcx.yaml"));
}

/** The owner's client for the host that runs in this folder. */
export function ownerOf(folder: string, workspace?: string): Client {
  return createClient({ ...JSON.parse(readFileSync(join(folder, ".pcx/owner.json"), "utf8")), workspace });
}

export function clientOf({ admin }: Pick<Ready, "admin">, token: string): Client {
  return createClient({ url: admin, token });
}

/** Oldest first. */
export async function readRecords(client: Client, query: LogQuery = {}): Promise<LogRecord[]> {
  const records: LogRecord[] = [];
  for (let cursor: string | undefined, more = true; more; ) {
    const page = await client.logs({ ...query, order: "oldest", limit: 10_000, cursor });
    records.push(...page.items);
    ({ cursor, more } = page);
  }
  return records;
}

/** A request as the caller `ci`, unless it has an `authorization` of its own. */
export function askAsCi(origin: string, path: string, asking: Asking = {}): Promise<Answer> {
  return ask(origin, path, { ...asking, headers: { authorization: `Bearer ${TOKEN}`, ...asking.headers } });
}

/** Of the first gateway worker of `pcx up`. */
export function gatewayPidOf({ child: { pid } }: Pick<Running, "child">): number {
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? [];
  return Number(children.find((child) => readFileSync(`/proc/${child}/cmdline`, "utf8").includes("gateway/worker.js")));
}

export interface Pcx extends Running, Ready {
  /** Holds `pcx.yaml` and `.pcx`. */
  readonly folder: string;
  readonly owner: Client;
  ask(path: string, asking?: Asking): Promise<Answer>;
  cli(args: readonly string[], options?: RunOptions): Promise<Outcome>;
  records(query?: LogQuery): Promise<LogRecord[]>;
  /** Saves the file again, with the same defaults. */
  edit(config: object): void;
}

function withDefaults(config: object): object {
  return { ...ANY_PORTS, callers: { ci: { token: TOKEN, connections: ["*"] } }, ...config };
}

/** `pcx up` on this configuration. Given an earlier one's folder, it is a restart. */
export async function startPcx(
  config: object,
  options: { folder?: string; args?: string[]; env?: Record<string, string>; via?: string[] } = {},
): Promise<Pcx> {
  const { folder = scratchFolder(), args = [], env, via } = options;
  writeConfig(folder, withDefaults(config));
  const running = await whenReady(launchPcx(["up", "--json", ...args], { cwd: folder, env, via }));
  const owner = ownerOf(folder);
  return {
    ...running,
    folder,
    owner,
    ask: (path, asking) => askAsCi(running.gateway, path, asking),
    cli: (cliArgs, more) => runPcx(cliArgs, { cwd: folder, ...more }),
    records: (query) => readRecords(owner, query),
    edit: (edited) => writeConfig(folder, withDefaults(edited)),
  };
}
