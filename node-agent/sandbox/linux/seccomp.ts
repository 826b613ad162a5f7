// Which system calls a confined process may make. Landlock judges paths; this closes what Landlock leaves open.
import { constants } from "node:os";
import type { Job } from "../sandbox.ts";
import { ALLOW, compileFilter, failWith, type Rule, type Test } from "./bpf.ts";
import { HARMLESS, JUDGED } from "./syscalls.ts";

const { ENOENT, ENOSYS, ENOTTY, EPERM } = constants.errno;
const REFUSE = failWith(EPERM);

const [O_TRUNC, O_ACCMODE, S_ISUID, S_ISGID] = [0o1000, 3, 0o4000, 0o2000];
const [CLONE_THREAD, CLONE_PARENT, CLONE_NEW_NAMESPACES] = [0x1_0000, 0x8000, 0x7e02_0000];
const [AF_UNIX, SOCK_STREAM, SOCK_SEQPACKET] = [1, 1, 5];
const [AF_INET, AF_INET6, IPPROTO_TCP] = [2, 10, 6];
const [PR_SET_NAME, PR_GET_NAME] = [15, 16];
/** Duplicating, flags and locks. Not F_SETOWN or leases, which send signals. */
const FCNTLS = [0, 1, 2, 3, 4, 5, 6, 7, 36, 37, 38, 1030];
/** TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX and FIOCLEX. */
const IOCTLS = [0x5401, 0x5413, 0x541b, 0x5421, 0x5450, 0x5451];

type Name = keyof typeof JUDGED;

function rule(name: Name, verdict: number, ...when: Test[]): Rule {
  return { call: JUDGED[name], when, verdict };
}

function allowOnly(name: Name, arg: number, values: readonly number[], otherwise = REFUSE): Rule[] {
  return [...values.map((is) => rule(name, ALLOW, { arg, is })), rule(name, otherwise)];
}

/** `signalsScoped`: Landlock keeps signals inside the sandbox, as it can from Linux 6.12. */
export function seccompFilter({ kind, onConnection }: Job, pid: number, signalsScoped: boolean): Buffer {
  const rules = [
    ...Object.values(HARMLESS).map((call) => ({ call, when: [], verdict: ALLOW })),
    ...opening("open", 1),
    ...opening("openat", 2),
    ...noSetId("creat", 1),
    ...metadata(kind),
    ...allowOnly("fcntl", 1, FCNTLS),
    ...allowOnly("ioctl", 1, IOCTLS, failWith(ENOTTY)),
    ...(onConnection ? dialling() : []),
    ...sockets(),
    ...starting(kind),
    ...signalling(pid, kind === "family" && signalsScoped),
    ...allowOnly("prctl", 0, [PR_SET_NAME, PR_GET_NAME]),
    ...allowOnly("prlimit64", 0, [0]),
  ];
  // As from an older kernel, so that libraries fall back to calls whose arguments can be judged.
  return compileFilter(rules, failWith(ENOSYS));
}

/** Before Linux 6.2, Landlock lets a file be emptied by one who may only read it. */
function opening(name: Name, flags: number): Rule[] {
  const emptying = [O_TRUNC, O_TRUNC | O_ACCMODE].map((is) =>
    rule(name, REFUSE, { arg: flags, mask: O_TRUNC | O_ACCMODE, is }),
  );
  return [...emptying, ...noSetId(name, flags + 1)];
}

function noSetId(name: Name, mode: number): Rule[] {
  return [rule(name, ALLOW, { arg: mode, mask: S_ISUID | S_ISGID, is: 0 }), rule(name, REFUSE)];
}

/** Landlock does not judge these, so they are never made. Programs such as git and tar give up if they fail. */
function metadata(kind: Job["kind"]): Rule[] {
  const modes: Name[] = ["chmod", "fchmod", "fchmodat", "fchmodat2"];
  const owners: Name[] = ["chown", "fchown", "lchown", "fchownat"];
  const times: Name[] = ["utime", "utimes", "futimesat", "utimensat"];
  const verdict = kind === "module" ? REFUSE : failWith(0);
  return [rule("truncate", REFUSE), ...[...modes, ...owners, ...times].map((name) => rule(name, verdict))];
}

/** Only in a network namespace of its own. It still has no Unix socket to dial with: those reach across namespaces. */
function dialling(): Rule[] {
  const tcp = [AF_INET, AF_INET6].flatMap((family) =>
    [0, IPPROTO_TCP].map((protocol) =>
      rule("socket", ALLOW, { arg: 0, is: family }, { arg: 1, mask: 0xf, is: SOCK_STREAM }, { arg: 2, is: protocol }),
    ),
  );
  return [...tcp, rule("connect", ALLOW)];
}

/** Connected pairs stand in for pipes. A datagram pair could still send to any path. */
function sockets(): Rule[] {
  const pairs = [SOCK_STREAM, SOCK_SEQPACKET].map((is) =>
    rule("socketpair", ALLOW, { arg: 0, is: AF_UNIX }, { arg: 1, mask: 0xf, is }),
  );
  return [...pairs, rule("socketpair", REFUSE), rule("socket", REFUSE)];
}

/** No process leaves its group, so that one signal ends them all. */
function starting(kind: Job["kind"]): Rule[] {
  const mask = CLONE_NEW_NAMESPACES | CLONE_PARENT | CLONE_THREAD;
  // Programs probe for optional helpers, and go on without one only if they are told that it does not exist.
  const forking = { family: ALLOW, "lone program": failWith(ENOENT), module: REFUSE }[kind];
  return [
    rule("clone", ALLOW, { arg: 0, mask, is: CLONE_THREAD }),
    rule("clone", forking, { arg: 0, mask, is: 0 }),
    rule("fork", forking),
    rule("vfork", forking),
    ...(["clone", "setsid", "setpgid"] as const).map((name) => rule(name, REFUSE)),
  ];
}

function signalling(pid: number, leftToLandlock: boolean): Rule[] {
  if (leftToLandlock) return (["kill", "tgkill", "tkill"] as const).map((name) => rule(name, ALLOW));
  return [...allowOnly("kill", 0, [pid, -pid, 0]), ...allowOnly("tgkill", 0, [pid]), ...allowOnly("tkill", 0, [pid])];
}
