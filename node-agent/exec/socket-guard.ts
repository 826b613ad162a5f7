// A thread of the sandbox's first process, where Landlock cannot judge Unix sockets. The kernel holds the program's
// `connect` and hands it here. This thread makes the call itself, from its own copy of the address, since the program
// could change that, or the descriptor, between a check and the call. A path may lead only to a socket on which the
// program has listened, or one that was granted by name.
import { once } from "node:events";
import { closeSync, constants, fstatSync, openSync } from "node:fs";
import { constants as os } from "node:os";
import { type MessagePort, parentPort } from "node:worker_threads";
import { call, errnoOf, O_PATH, systemError } from "../sandbox/libc.ts";
import { JUDGED } from "../sandbox/linux/syscalls.ts";
import { HeldCall, isCall } from "./held-call.ts";
import { type GuardOrder, MAX_SOCKET_FILES } from "./plan.ts";

const [AF_UNIX, SOCK_SEQPACKET, SOCKET_TYPE, MAX_ADDRESS_BYTES] = [1, 5, 0xf, 128];
const [F_GETFL, F_SETFL, SIOCUNIXFILE] = [3, 4, 0x89e0];
const [RETRY_MS, IDLE_MS] = [5, 1000];
const { EACCES, EAGAIN, EALREADY, ECONNREFUSED, EINPROGRESS, EINVAL, ENOBUFS } = os.errno;
const NOT_YET = [EAGAIN, EINPROGRESS, EALREADY];

/** The files of the sockets that may be reached. Each is held open, so that no new file can be given its number. */
const reachable = new Map<string, number>();

function identityOf(file: number): string {
  const { dev, ino } = fstatSync(file, { bigint: true });
  return `${dev}:${ino}`;
}

function allow(file: number): void {
  if (reachable.size >= MAX_SOCKET_FILES)
    for (const [identity, held] of reachable)
      if (fstatSync(held).nlink === 0 && reachable.delete(identity)) closeSync(held);
  const identity = identityOf(file);
  if (reachable.has(identity) || reachable.size >= MAX_SOCKET_FILES) closeSync(file);
  else reachable.set(identity, file);
  if (!reachable.has(identity)) throw systemError(ENOBUFS);
}

function using<T>(descriptor: number, use: (descriptor: number) => T): T {
  try {
    return use(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

function fileOf(socket: number): number | undefined {
  try {
    return fstatSync(socket).isSocket() ? call("ioctl", socket, SIOCUNIXFILE, 0) : undefined;
  } catch {
    return undefined;
  }
}

function listen(held: HeldCall): void {
  const file = using(held.descriptor(0), fileOf);
  if (file !== undefined) allow(file);
  held.proceed();
}

/** A datagram can be sent to any path with no `connect`. This kind of pair keeps messages apart too, and cannot. */
function makePair(held: HeldCall): void {
  const pair = new Int32Array(2);
  const flags = held.integer(1) & ~SOCKET_TYPE;
  call("socketpair", AF_UNIX, SOCK_SEQPACKET | flags, held.integer(2), pair);
  try {
    held.write(3, Buffer.from(pair.map((end) => held.give(end, flags)).buffer));
  } finally {
    for (const end of pair) closeSync(end);
  }
  held.answer(0);
}

/** Never waits, so that one full backlog holds up no other call. Returns false if the program's call goes on waiting. */
function tryToConnect(socket: number, address: Buffer): boolean {
  const flags = call("fcntl", socket, F_GETFL, 0);
  const blocks = (flags & constants.O_NONBLOCK) === 0;
  if (blocks) call("fcntl", socket, F_SETFL, flags | constants.O_NONBLOCK);
  try {
    call("connect", socket, address, address.length);
    return true;
  } catch (error) {
    if (blocks && NOT_YET.includes(errnoOf(error) ?? 0)) return false;
    throw error;
  } finally {
    if (blocks) call("fcntl", socket, F_SETFL, flags);
  }
}

function connect(held: HeldCall): boolean {
  const length = held.integer(2);
  if (length < 2 || length > MAX_ADDRESS_BYTES) throw systemError(EINVAL);
  const address = held.read(1, length);
  return using(held.descriptor(0), (socket) => {
    // Any other address, an abstract one too, belongs to the sandbox's network namespace.
    if (address.readUInt16LE(0) !== AF_UNIX || !address[2]) return tryToConnect(socket, address);
    const path = address.toString("latin1", 2).split("\0")[0] as string;
    return using(openSync(Buffer.from(held.resolve(path), "latin1"), O_PATH), (file) => {
      if (!reachable.has(identityOf(file))) throw systemError(fstatSync(file).isSocket() ? EACCES : ECONNREFUSED);
      return tryToConnect(socket, Buffer.concat([address.subarray(0, 2), Buffer.from(`/proc/self/fd/${file}\0`)]));
    });
  });
}

/** Returns whether the call is over. */
function serve(held: HeldCall): boolean {
  try {
    if (isCall(held, JUDGED.socketpair)) makePair(held);
    else if (!isCall(held, JUDGED.connect)) listen(held);
    // On loopback, TCP has its answer by the second try.
    else if (connect(held) || connect(held)) held.answer(0);
    else return false;
  } catch (error) {
    held.answer(errnoOf(error) ?? EACCES);
  }
  return true;
}

const parent = parentPort as MessagePort;
parent.postMessage("loaded");
const [{ listener, granted }] = (await once(parent, "message")) as [GuardOrder];
for (const file of granted) allow(file);
for (let waiting: HeldCall[] = []; ; ) {
  const next = HeldCall.receive(listener, waiting.length > 0 ? RETRY_MS : IDLE_MS);
  waiting = [...waiting, ...(next ? [next] : [])].filter((held) => !serve(held));
}
