import { closeSync, openSync } from "node:fs";
import { devNull } from "node:os";
import { GuardError } from "./error.ts";

const ADVICE_BY_CODE = new Map([
  ["EMFILE", "this process has no file descriptor left (EMFILE); try again, or raise its limit on open files"],
  ["ENFILE", "this machine has no file descriptor left (ENFILE); try again, or raise its limit on open files"],
]);

/** The error of opening a file now, if descriptors have run out. c-ares and getaddrinfo report that as something else. */
export function descriptorShortage(): Error | undefined {
  try {
    closeSync(openSync(devNull, "r"));
    return undefined;
  } catch (error) {
    return ADVICE_BY_CODE.has((error as NodeJS.ErrnoException).code ?? "") ? (error as Error) : undefined;
  }
}

/** An `overloaded` error, if this one or any of its causes is a lack of descriptors. */
export function outOfDescriptors(error: unknown, host: string): GuardError | undefined {
  for (let cause = error; cause instanceof Error; cause = cause.cause) {
    const reason = (cause as NodeJS.ErrnoException).code ?? "";
    const advice = ADVICE_BY_CODE.get(reason);
    if (advice) return new GuardError("overloaded", `${host} was not tried, as ${advice}`, { host, reason, cause });
  }
  return undefined;
}
