import pMap from "p-map";

const AT_ONCE = 100;

/** For many small requests to the store. */
export async function concurrently<T>(items: readonly T[], work: (item: T) => Promise<unknown>): Promise<void> {
  await pMap(items, work, { concurrency: AT_ONCE });
}
