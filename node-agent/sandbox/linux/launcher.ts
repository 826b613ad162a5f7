// A short-lived process that confines itself and then becomes the job's program. Landlock, seccomp and capabilities
// bind one thread, so everything from there on is synchronous, and `execve` ends the other threads.
import { once } from "node:events";
import { readFileSync, writeSync } from "node:fs";
import { call, words } from "../libc.ts";
import { enforceFilter, passOnDescriptors, raiseLoopback } from "./confine.ts";
import { createRuleset, enforceRuleset, type LandlockRule } from "./landlock.ts";

export interface Plan {
  readonly argv: readonly [program: string, ...args: string[]];
  readonly env: readonly string[];
  readonly cwd: string;
  /** Descriptors below this number are passed on. */
  readonly descriptors: number;
  readonly rlimits: readonly (readonly [resource: number, most: number])[];
  /** From root: the user and group to become. */
  readonly become?: number;
  /** From root: lets that user past files' owners and modes, within what Landlock allows. */
  readonly overrideModes: boolean;
  readonly paths: readonly LandlockRule[];
  /** It was started in a network namespace of its own. Here it listens for the agent, and only here may it connect. */
  readonly relay?: { readonly host: string; readonly port: number } | undefined;
  /** In base64. */
  readonly filter: string;
}

/** The plan comes in here, and an error goes back. It closes when the program starts. */
const PLAN_FD = 4;

const [PR_SET_SECUREBITS, PR_SET_NO_NEW_PRIVS, PR_CAP_AMBIENT] = [28, 38, 47];
const [SECBIT_NO_SETUID_FIXUP, AMBIENT_RAISE] = [4, 2];
const [CAPABILITY_VERSION, CAP_DAC_OVERRIDE] = [0x2008_0522, 1];
const [SIGPIPE, SIGXFSZ, SIG_DFL] = [13, 25, 0];

/** The listener stays in the namespace, whichever process holds it. */
async function handOverListener(relay: NonNullable<Plan["relay"]>): Promise<void> {
  raiseLoopback();
  const listener = (await import("node:net")).createServer().listen(relay);
  await once(listener, "listening");
  await new Promise((resolve, reject) =>
    process.send?.("listener", listener, undefined, (error) => (error ? reject(error) : resolve(undefined))),
  );
}

function dropPrivileges({ become, overrideModes }: Plan): void {
  if (become !== undefined) {
    call("prctl", PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0);
    call("setgroups", 0, 0);
    call("setgid", become);
    call("setuid", become);
  }
  // Kept until `execve`, which drops all that is not ambient, so that Node itself may lie below root's home.
  const kept = become === undefined ? 0 : 1 << CAP_DAC_OVERRIDE;
  const inherited = overrideModes ? kept : 0;
  call("capset", Uint32Array.of(CAPABILITY_VERSION, 0), Uint32Array.of(kept, kept, inherited, 0, 0, 0));
  if (inherited) call("prctl", PR_CAP_AMBIENT, AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0);
  call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

function launch(plan: Plan): void {
  const ruleset = createRuleset(plan.paths, plan.relay?.port);
  process.chdir(plan.cwd);
  // The agent's own descriptors, LMDB's among them, are not all marked to close.
  passOnDescriptors(plan.descriptors);
  // Node ignores these, and a program would inherit that.
  for (const signal of [SIGPIPE, SIGXFSZ]) call("signal", signal, SIG_DFL);
  dropPrivileges(plan);
  for (const [resource, most] of plan.rlimits) {
    const current = words(0, 0);
    call("getrlimit", resource, current);
    const lowered = Math.min(most, Number(current[1]));
    call("setrlimit", resource, words(lowered, lowered));
  }
  enforceRuleset(ruleset);
  enforceFilter(Buffer.from(plan.filter, "base64"));
  call("execve", plan.argv[0], [...plan.argv, null], [...plan.env, null]);
}

try {
  const plan: Plan = JSON.parse(readFileSync(PLAN_FD, "utf8"));
  if (plan.relay) {
    await handOverListener(plan.relay).catch(({ message }: Error) => {
      throw new Error(
        `this machine cannot enforce a network grant, since its network namespaces cannot be set up: ${message}`,
      );
    });
  }
  launch(plan);
} catch (error) {
  writeSync(PLAN_FD, (error as Error).message);
}
process.exit(127);
