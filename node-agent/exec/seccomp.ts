// Any program must run, so this refuses only the calls that reach past the namespaces, or that open much of the kernel.
import { constants } from "node:os";
import { ALLOW, compileFilter, failWith, HOLD, type Rule, type Test } from "../sandbox/linux/bpf.ts";
import { JUDGED, type Numbers } from "../sandbox/linux/syscalls.ts";

const { EACCES, EAFNOSUPPORT, ENOSYS, EPERM } = constants.errno;
const REFUSE = failWith(EPERM);

const [CLONE_NEWUSER, S_ISUID, S_ISGID] = [0x1000_0000, 0o4000, 0o2000];
/** Unix, IPv4, IPv6 and netlink. Some others, such as vsock, belong to no network namespace. */
const SOCKET_FAMILIES = [1, 2, 10, 16];
const [TIOCSTI, TIOCSETD, TIOCLINUX] = [0x5412, 0x5423, 0x541c];
const [UNSHARE, MKNOD, MKNODAT]: [Numbers, Numbers, Numbers] = [[272, 97], [133], [259, 33]];
const LISTEN: Numbers = [50, 201];
/** A raw Unix socket is one for datagrams too. */
const [AF_UNIX, SOCKET_TYPE, DATAGRAM_TYPES] = [1, 0xf, [2, 3]];

/** They fail as on a kernel that lacks them, so that libraries do without. */
const ABSENT: Readonly<Record<string, Numbers>> = {
  // The user's keyrings, and the kernel's log.
  add_key: [248, 217],
  request_key: [249, 218],
  keyctl: [250, 219],
  syslog: [103, 116],
  // A filter cannot read what these are asked to do.
  clone3: [435, 435],
  openat2: [437, 437],
  io_uring_setup: [425, 425],
  // The usual ways to a flaw in the kernel, and to a file outside the mounts.
  bpf: [321, 280],
  perf_event_open: [298, 241],
  userfaultfd: [323, 282],
  open_by_handle_at: [304, 265],
};

/** Each with the argument that is a file's mode. */
const SETTING_MODES: readonly (readonly [Numbers, number])[] = [
  ...[JUDGED.chmod, JUDGED.fchmod, JUDGED.creat, MKNOD].map((call) => [call, 1] as const),
  ...[JUDGED.fchmodat, JUDGED.fchmodat2, JUDGED.open, MKNODAT].map((call) => [call, 2] as const),
  [JUDGED.openat, 3],
];

function rule(call: Numbers, verdict: number, ...when: Test[]): Rule {
  return { call, when, verdict };
}

export function execFilter(isRoot: boolean): Buffer {
  // Outside the sandbox, such a file would run as its owner. A user's shared folders need the group's bit.
  const setId = isRoot ? [S_ISUID, S_ISGID] : [S_ISUID];
  const rules = [
    ...Object.values(ABSENT).map((call) => rule(call, failWith(ENOSYS))),
    ...[JUDGED.clone, UNSHARE].map((call) => rule(call, REFUSE, { arg: 0, mask: CLONE_NEWUSER, is: CLONE_NEWUSER })),
    ...SOCKET_FAMILIES.map((is) => rule(JUDGED.socket, ALLOW, { arg: 0, is })),
    rule(JUDGED.socket, failWith(EAFNOSUPPORT)),
    ...[TIOCSTI, TIOCSETD, TIOCLINUX].map((is) => rule(JUDGED.ioctl, REFUSE, { arg: 1, is })),
    ...SETTING_MODES.flatMap(([call, arg]) => setId.map((bit) => rule(call, REFUSE, { arg, mask: bit, is: bit }))),
    // Only its own limits, so that it cannot cripple the process that must end it.
    rule(JUDGED.prlimit64, ALLOW, { arg: 0, is: 0 }),
    rule(JUDGED.prlimit64, REFUSE),
  ];
  return compileFilter(rules, ALLOW);
}

/** Holds the calls that the socket guard answers. A datagram names its path where no filter can read it. */
export function socketFilter(): Buffer {
  const datagrams = DATAGRAM_TYPES.flatMap((is) => {
    const when = [
      { arg: 0, is: AF_UNIX },
      { arg: 1, mask: SOCKET_TYPE, is },
    ];
    return [rule(JUDGED.socket, failWith(EACCES), ...when), rule(JUDGED.socketpair, HOLD, ...when)];
  });
  return compileFilter([rule(JUDGED.connect, HOLD), rule(LISTEN, HOLD), ...datagrams], ALLOW);
}
