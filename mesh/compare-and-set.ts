import { hasCode } from "../proto/failure.ts";

/** For a write or a delete at a revision. False if another process wrote first. */
export function unlessRaced(write: Promise<unknown>): Promise<boolean> {
  return write.then(
    () => true,
    (error: unknown) => (hasCode(error, "conflict") ? false : Promise.reject(error)),
  );
}
