import { getSystemErrorMap } from "node:util";
import koffi from "koffi";

const libc = koffi.load(null);

/** Flags of `open` that Node has no name for. */
export const [O_PATH, O_CLOEXEC] = [0o10000000, 0o2000000];

type Argument = number | string | ArrayBufferView | readonly (string | null)[];

/** Calls a function of the C library whose arguments are whole numbers and pointers, and which returns -1 to fail. */
export function call(name: string, ...args: Argument[]): number {
  const result = Number(libc.func(name, "int", args.map(typeOf))(...args));
  if (result !== -1) return result;
  // First, since whatever allocates memory may change it.
  const errno = koffi.errno();
  const [code, meaning] = getSystemErrorMap().get(-errno) ?? ["unknown", "error"];
  throw Object.assign(new Error(`${name} failed: ${meaning} (${code})`), { code, errno: -errno });
}

function typeOf(argument: Argument): string {
  if (typeof argument === "number") return "long";
  if (typeof argument === "string") return "const char *";
  return Array.isArray(argument) ? "const char **" : "void *";
}

/** A C struct of 64-bit fields; a buffer stands for its address. */
export function words(...fields: (number | Buffer)[]): BigUint64Array {
  return BigUint64Array.from(fields, (field) => (typeof field === "number" ? BigInt(field) : koffi.address(field)));
}

/** The kernel's number for an error of `call` or of Node. Node has no name for some, such as EINPROGRESS. */
export function errnoOf(error: unknown): number | undefined {
  const { errno } = error as NodeJS.ErrnoException;
  return errno ? -errno : undefined;
}

export function systemError(errno: number): Error {
  return Object.assign(new Error(`system error ${errno}`), { errno: -errno });
}
