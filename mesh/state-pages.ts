/** Reads all of a bucket, or of a prefix, a page at a time. Keys may be deleted meanwhile. */
import type { Bucket, KeyPage, State, Versioned } from "./mesh.ts";

export async function* everyPage(state: State, bucket: Bucket, first: KeyPage): AsyncGenerator<Versioned[]> {
  for (let { after } = first; ; ) {
    const page = await state.list(bucket, { ...first, after });
    if (page.length === 0) return;
    yield page;
    if (page.length < first.limit && first.maxBytes === undefined) return;
    after = page.at(-1)?.key;
  }
}

export async function* everyValue(state: State, bucket: Bucket, first: KeyPage): AsyncGenerator<Versioned> {
  for await (const page of everyPage(state, bucket, first)) yield* page;
}
