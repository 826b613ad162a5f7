import { closeSync } from "node:fs";
import { constants } from "node:os";
import { call, O_CLOEXEC, systemError, words } from "../sandbox/libc.ts";
import { fieldOf, statusOf } from "../sandbox/linux/proc.ts";
import type { Numbers } from "../sandbox/linux/syscalls.ts";

const [RECEIVE, SEND, IS_VALID, ADD_DESCRIPTOR] = [0xc050_2100, 0xc018_2101, 0x4008_2102, 0x4018_2103];
const [PIDFD_OPEN, PIDFD_GETFD, POLLIN, CONTINUE] = [434, 438, 1, 1];
/** The size of the kernel's struct seccomp_notif, and offsets in it. */
const [NOTICE_BYTES, THREAD, NUMBER, ARGS] = [80, 8, 16, 32];

export function isCall({ number }: HeldCall, numbers: Numbers): boolean {
  return number === numbers[process.arch === "x64" ? 0 : 1];
}

/** A system call of another process, which seccomp holds until it is answered. Arguments are named by their index. */
export class HeldCall {
  readonly number: number;
  readonly #listener: number;
  readonly #notice: Buffer;
  readonly #id: Buffer;
  readonly #thread: number;

  static receive(listener: number, withinMs: number): HeldCall | undefined {
    const notice = Buffer.alloc(NOTICE_BYTES);
    try {
      if (call("poll", Int32Array.of(listener, POLLIN), 1, withinMs) === 0) return undefined;
      call("ioctl", listener, RECEIVE, notice);
      return new HeldCall(listener, notice);
    } catch (error) {
      // A signal came first, to this thread or to the caller.
      if (["EINTR", "ENOENT"].includes((error as NodeJS.ErrnoException).code as string)) return undefined;
      throw error;
    }
  }

  private constructor(listener: number, notice: Buffer) {
    this.#listener = listener;
    this.#notice = notice;
    this.#id = notice.subarray(0, 8);
    this.#thread = notice.readUInt32LE(THREAD);
    this.number = notice.readInt32LE(NUMBER);
  }

  integer(index: number): number {
    return this.#notice.readInt32LE(ARGS + 8 * index);
  }

  /** A copy of the caller's descriptor, which must be closed. */
  descriptor(index: number): number {
    const caller = call("syscall", PIDFD_OPEN, fieldOf(statusOf(this.#thread), "Tgid"), 0);
    try {
      this.#requireWaiting();
      return call("syscall", PIDFD_GETFD, caller, this.integer(index), 0);
    } finally {
      closeSync(caller);
    }
  }

  /** Gives the caller a copy of this descriptor, and returns its number there. */
  give(descriptor: number, flags: number): number {
    const request = Buffer.concat([this.#id, Buffer.from(Uint32Array.of(0, descriptor, 0, flags & O_CLOEXEC).buffer)]);
    return call("ioctl", this.#listener, ADD_DESCRIPTOR, request);
  }

  read(index: number, length: number): Buffer {
    const bytes = Buffer.alloc(length);
    this.#copy("process_vm_readv", index, bytes);
    return bytes;
  }

  write(index: number, bytes: Buffer): void {
    this.#copy("process_vm_writev", index, bytes);
  }

  /** The caller's path, as this process must spell it. They have the same root. */
  resolve(path: string): string {
    const own = `/proc/${this.#thread}/`;
    return path.startsWith("/") ? path.replace(/^\/proc\/(thread-)?self\//, own) : `${own}cwd/${path}`;
  }

  /** With 0, the call succeeds. */
  answer(errno: number): void {
    this.#send(-errno, 0);
  }

  /** Lets the kernel make the call, with whatever its arguments point to by then. */
  proceed(): void {
    this.#send(0, CONTINUE);
  }

  #send(error: number, flags: number): void {
    const response = Buffer.concat([this.#id, Buffer.from(Int32Array.of(0, 0, error, flags).buffer)]);
    try {
      call("ioctl", this.#listener, SEND, response);
    } catch {
      // The caller is gone.
    }
  }

  #copy(how: string, index: number, bytes: Buffer): void {
    this.#requireWaiting();
    const remote = BigUint64Array.of(this.#notice.readBigUInt64LE(ARGS + 8 * index), BigInt(bytes.length));
    if (call(how, this.#thread, words(bytes, bytes.length), 1, remote, 1, 0) < bytes.length)
      throw systemError(constants.errno.EFAULT);
  }

  /** Otherwise the thread's number may be another's by now. */
  #requireWaiting(): void {
    call("ioctl", this.#listener, IS_VALID, this.#id);
  }
}
