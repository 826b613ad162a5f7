/** Steps by which a process confines itself, before it starts a module or the program of `pcx exec`. */
import { closeSync, constants } from "node:fs";
import { call, words } from "../libc.ts";

const [AF_INET, SOCK_DGRAM, SIOCSIFFLAGS, IFF_UP] = [2, 2, 0x8914, 1];
const [CLOSE_RANGE, CLOSE_RANGE_CLOEXEC, F_SETFD, F_GETFL, F_SETFL] = [436, 4, 2, 3, 4];
const [PR_SET_SECCOMP, SECCOMP_MODE_FILTER] = [22, 2];
const [SECCOMP, SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE] = [process.arch === "x64" ? 317 : 277, 1, 8, 32];

/** A new network namespace has only loopback, which is down. */
export function raiseLoopback(): void {
  // A `struct ifreq`: a name of 16 bytes, then the flags.
  const request = Buffer.alloc(40);
  request.write("lo");
  request.writeUInt16LE(IFF_UP, 16);
  const socket = call("socket", AF_INET, SOCK_DGRAM, 0);
  call("ioctl", socket, SIOCSIFFLAGS, request);
  closeSync(socket);
}

/** The next program inherits the first `count` descriptors, and no other. */
export function passOnDescriptors(count: number): void {
  call("syscall", CLOSE_RANGE, count, 0xffff_ffff, CLOSE_RANGE_CLOEXEC);
  for (let descriptor = 0; descriptor < count; descriptor++) {
    call("fcntl", descriptor, F_SETFD, 0);
    // Importing `node:util` makes stderr non-blocking on Node 24, and most programs give up at a full pipe.
    call("fcntl", descriptor, F_SETFL, call("fcntl", descriptor, F_GETFL, 0) & ~constants.O_NONBLOCK);
  }
}

/** Binds the calling thread, and what it goes on to start. */
export function enforceFilter(filter: Buffer): void {
  call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, words(filter.length / 8, filter), 0, 0);
}

/** As `enforceFilter`, for one that holds calls. Returns the listener on which they arrive. */
export function enforceHoldingFilter(filter: Buffer): number {
  const enforce = (flags: number): number =>
    call("syscall", SECCOMP, SET_MODE_FILTER, flags, words(filter.length / 8, filter));
  try {
    // From Linux 5.19, a signal cannot make the caller repeat a call that is already being made for it.
    return enforce(NEW_LISTENER | WAIT_KILLABLE);
  } catch {
    return enforce(NEW_LISTENER);
  }
}
