import { beforeAll, onTestFinished } from "vitest";

type Cleanup = () => unknown;

/** Set while `forThisFile` starts what a file's tests share. */
let sharedCleanups: Cleanup[] | undefined;

/** Runs when the current test ends, or after the file's last test for what they share. The last added runs first. */
export function atEnd(cleanup: Cleanup): void {
  if (sharedCleanups) sharedCleanups.unshift(cleanup);
  else onTestFinished(async () => void (await cleanup()));
}

/** Starts servers once for all of a file's tests. The object that it gives is filled in before the first of them. */
export function forThisFile<Shared extends object>(start: () => Promise<Shared>): Shared {
  const shared = {} as Shared;
  beforeAll(async () => {
    const cleanups: Cleanup[] = [];
    const stop = async (): Promise<void> => {
      for (const cleanup of cleanups) await cleanup();
    };
    sharedCleanups = cleanups;
    try {
      Object.assign(shared, await start());
    } catch (error) {
      await stop();
      throw error;
    } finally {
      sharedCleanups = undefined;
    }
    return stop;
  });
  return shared;
}
