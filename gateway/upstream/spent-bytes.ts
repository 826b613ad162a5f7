import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { MiB } from "../../proto/units.ts";

const COLLECT_EVERY_BYTES = 4 * MiB;

type Collect = (options: { type: "minor" }) => void;

let collect: Collect | undefined;
let spent = 0;

function findCollector(): Collect {
  setFlagsFromString("--expose-gc");
  const found = runInNewContext("gc");
  setFlagsFromString("--no-expose-gc");
  return found;
}

/**
 * Call for each chunk that is relayed. Chunks lie outside V8's heap, so a large transfer hardly fills it, and tens of
 * megabytes of dead ones would pile up before V8 looked. Collecting the young generation is quick.
 */
export function noteSpent(bytes: number): void {
  spent += bytes;
  if (spent < COLLECT_EVERY_BYTES) return;
  spent = 0;
  collect ??= findCollector();
  collect({ type: "minor" });
}
