import { randomUUID } from "node:crypto";
import { MAX_STATE_VALUE_BYTES, type State } from "../../../mesh/mesh.ts";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import { parseJson } from "../../../proto/json.ts";
import { type Json, toJsonText } from "../../../proto/module/json.ts";
import { KiB } from "../../../proto/units.ts";
import type { StoredValue } from "./state.ts";

export const INLINE_CHARACTERS = 16 * KiB;

/** `what` names the value in the error. */
export function textOfValue(value: Json, what: string): string {
  try {
    return toJsonText(value, what);
  } catch (error) {
    throw error instanceof PcxError ? error : new PcxError("too_large", `${what} cannot be kept: ${messageOf(error)}`);
  }
}

/** A run's large values. They lie beside its journal, and not among the blobs, so that they go when it does. */
export class Values {
  readonly #store: State;
  readonly #runId: string;
  readonly #read = new Map<string, Promise<Json>>();

  constructor(store: State, runId: string) {
    this.#store = store;
    this.#runId = runId;
  }

  async keep(value: Json, text: string): Promise<StoredValue> {
    return text.length <= INLINE_CHARACTERS ? { value } : this.keepApart(text);
  }

  async keepApart(text: string): Promise<StoredValue> {
    const bytes = Buffer.from(text);
    const ref = randomUUID();
    const pieceAt = (at: number): Buffer =>
      bytes.subarray(at * MAX_STATE_VALUE_BYTES, (at + 1) * MAX_STATE_VALUE_BYTES);
    await Promise.all(this.#keys(ref, bytes.length).map((key, at) => this.#store.put("runs", key, pieceAt(at))));
    return { ref, bytes: bytes.length };
  }

  async read(kept: StoredValue | undefined): Promise<Json> {
    if (!kept || "value" in kept) return kept?.value ?? null;
    const reading = this.#read.get(kept.ref) ?? this.#fetch(kept.ref, kept.bytes);
    this.#read.set(kept.ref, reading);
    reading.catch(() => this.#read.delete(kept.ref));
    return reading;
  }

  async #fetch(ref: string, bytes: number): Promise<Json> {
    const pieces = await Promise.all(this.#keys(ref, bytes).map((key) => this.#store.get("runs", key)));
    const found = pieces.flatMap((piece) => (piece ? [piece.value] : []));
    if (found.length < pieces.length) throw new PcxError("not_found", `a value of ${this.#runId} is no longer stored`);
    return parseJson(Buffer.concat(found).toString());
  }

  #keys(ref: string, bytes: number): string[] {
    const length = Math.ceil(bytes / MAX_STATE_VALUE_BYTES);
    return Array.from({ length }, (_, at) => `run/${this.#runId}/value/${ref}/${at}`);
  }
}
