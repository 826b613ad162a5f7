/** `pcx exec`: joins a host's session, the relay and the sandbox for one run. */
import { hash } from "node:crypto";
import { mkdirSync } from "node:fs";
import type { Socket } from "node:net";
import { constants, homedir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "../../client/index.ts";
import type { Exit, Plan } from "../../node-agent/exec/plan.ts";
import { runInForeground } from "../../node-agent/exec/run.ts";
import { requireNamespaces } from "../../node-agent/exec/sandbox.ts";
import { etcFiles, findProgram } from "../../node-agent/exec/system.ts";
import { type Breach, Tripwire } from "../../node-agent/exec/tripwire.ts";
import { type PlannedView, planView } from "../../node-agent/exec/view.ts";
import { Relay } from "../../node-agent/network/relay.ts";
import { trustBundle } from "../../platform/trust-bundle.ts";
import type { ExecProfile } from "../../proto/exec/api.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { RELAY } from "../../proto/module/relay.ts";
import { SECOND } from "../../proto/units.ts";
import { noteExposedFiles } from "../../server/exposed-files.ts";
import { hasOwnerFile } from "../../server/owner-file.ts";
import type { GlobalOptions } from "../action.ts";
import { hostAccess } from "../connect.ts";
import { printable } from "../output.ts";
import { hasOwnToken } from "../own-token.ts";
import { CA_FILE, environmentOf, MCP, namedVariables } from "./environment.ts";
import { createMcpForwarder } from "./mcp-forwarder.ts";
import { type StandIns, standInsFor } from "./origins.ts";
import { homesFolder, ownPathsOf } from "./own-paths.ts";
import { describeRefusals } from "./refusals.ts";
import { Session } from "./session.ts";

const FAREWELL_MS = 5 * SECOND;

export interface ExecOptions {
  readonly caller?: string;
  readonly read?: string[];
  readonly write?: string[];
  readonly env?: string[];
  readonly gateway?: string;
}
type Options = ExecOptions & GlobalOptions;

export async function exec(options: Options, argv: readonly string[]): Promise<never> {
  if (process.platform !== "linux")
    throw new PcxError(
      "unavailable",
      "pcx exec needs Linux; run it in a virtual machine, or use `pcx env`, which confines nothing",
    );
  if (options.caller === undefined && !hasOwnToken())
    throw new PcxError("invalid", "say whose rights the program has: give --caller NAME, or set PCX_TOKEN");
  const named = namedVariables(options.env ?? [], process.env);
  await requireNamespaces();
  // A closed pipe is the program's to meet. This process must go on, to end the token.
  for (const stream of [process.stdout, process.stderr]) stream.removeAllListeners("error").on("error", () => {});

  const session = await Session.open(() => hostAccess(options), options);
  let exit: Exit;
  try {
    exit = await run(session, options, argv, named);
  } finally {
    await orSay("the run's token was not ended, and expires by itself", session.close());
  }
  await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))));
  // A shell breaks out of a loop only if its command died of Ctrl-C.
  if (exit.signal === constants.signals.SIGINT) process.kill(process.pid, "SIGINT");
  process.exit(exit.code);
}

async function run(session: Session, options: Options, argv: readonly string[], named: Plan["env"]): Promise<Exit> {
  const { profile } = session;
  const warnings = new Set<string>();
  const relay = new Relay(session, ({ message }) => warnings.size < 10 && warnings.add(message));
  await relay.check().catch((error) => {
    throw new PcxError("unavailable", `${messageOf(error)}; name one with --gateway URL, or set publicUrl in pcx.yaml`);
  });
  const { certificate } = await createClient(await session.accessAsCaller()).ca.get();
  const standIns = standInsFor(profile.origins);
  const { plan, guarded, findNewOwnFiles } = planRun(
    options,
    argv,
    environmentOf(process.env, profile.env, named),
    profile,
    standIns,
  );

  const mcp = createMcpForwarder(session);
  let hasConnected = false;
  function onConnection(socket: Socket, index: number): void {
    hasConnected = true;
    if (plan.listeners[index] === MCP) mcp.emit("connection", socket);
    else relay.accept(socket, standIns.listeners[index]?.origin);
  }

  const own = guarded.flatMap(({ path, isOwn }) => (isOwn ? path : []));
  const endExposure = hasOwnerFile(options.data) ? noteExposedFiles(options.data, own) : undefined;
  const tripwire = new Tripwire(guarded);
  try {
    const files = { ...plan.files, [CA_FILE]: trustBundle(certificate) };
    const exit = await runInForeground({ ...plan, files }, tripwire, onConnection);
    const undo = "undo that with `git update-index --no-skip-worktree`";
    for (const path of exit.stillMarked ?? []) warnings.add(`git still passes over ${path}; ${undo}`);
    return exit;
  } finally {
    relay.close();
    const breaches = tripwire.close();
    endExposure?.(breaches.map(({ path }) => path));
    say([...breaches.map(describeBreach), ...warnings].map((line) => `pcx exec: ${line}`));
    await orSay("the granted folders cannot be searched for a new pcx.yaml", warnOfNew(findNewOwnFiles));
    if (hasConnected) await orSay("what was refused cannot be listed", listRefusals(session, relay.denials));
  }
}

function planRun(
  { data, read = [], write = [] }: Options,
  argv: readonly string[],
  env: Plan["env"],
  { workspace, caller }: ExecProfile,
  standIns: StandIns,
): PlannedView & { plan: Plan } {
  const [cwd, userHome, searchPath] = [process.cwd(), homedir(), env.PATH as string];
  const homes = homesFolder(userHome);
  const fleet = process.env.PCX_URL?.trim() || resolve(data);
  const home = join(homes, `${caller}-${hash("sha256", `${fleet} ${workspace}`).slice(0, 12)}`);
  try {
    mkdirSync(home, { recursive: true, mode: 0o700 });
  } catch (error) {
    const advice = "set XDG_STATE_HOME to a folder that you may write";
    throw new PcxError("unavailable", `the program's home cannot be made (${messageOf(error)}); ${advice}`);
  }
  const program = findProgram(argv[0] as string, searchPath);
  const grants = { cwd, read, write, home, userHome, searchPath, program };
  const planned = planView({ ...grants, ownPaths: (found) => ownPathsOf(data, homes, found) });
  const user = process.getuid?.() === 0 ? "root" : (/^[\w.-]+$/.exec(env.USER ?? "")?.[0] ?? "user");
  const listeners = [...standIns.listeners.map(({ host, port }) => ({ host, port })), RELAY, MCP];
  const files = etcFiles(user, standIns.addresses);
  return { ...planned, plan: { argv, env, cwd, view: planned.view, listeners, files } };
}

function describeBreach({ path, isNew, setAside }: Breach): string {
  if (isNew) {
    const moved = setAside ? ` It is now ${setAside}; read it before you give it its name back.` : "";
    return `the program was ended, since ${path} appeared, which it could have written and which is trusted outside.${moved}`;
  }
  if (setAside) {
    const undone = `It is as it was again; read ${setAside} before you put that in its place`;
    return `the program was ended, since ${path} was changed after git outside had laid it open. ${undone}.`;
  }
  const advice = "Check the file before you use it again, and keep it outside the folders that you grant";
  return `the program was ended, since ${path} was replaced from outside, which lays it open. ${advice}.`;
}

async function warnOfNew(find: PlannedView["findNewOwnFiles"]): Promise<void> {
  say(find().map((path) => `pcx exec: ${path} appeared during the run; read it before you run pcx in its folder`));
}

async function listRefusals(session: Session, expected: number): Promise<void> {
  say(describeRefusals(await session.refusals(expected), session.profile));
}

/** The program has ended, so a host that is slow or gone must cost neither its exit status nor much time. */
async function orSay(what: string, work: Promise<void>): Promise<void> {
  const late = sleep(FAREWELL_MS, undefined, { ref: false }).then(() => Promise.reject(new Error("the host is slow")));
  await Promise.race([work, late]).catch((error) => say([`pcx exec: ${what}: ${messageOf(error)}`]));
}

function say(lines: readonly string[]): void {
  for (const line of lines) console.error(printable(line));
}
