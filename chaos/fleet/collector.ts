/** Loaded into each pcx process of a soak, so that its resident memory is what it uses, without its garbage. */
import koffi from "koffi";
import { SECOND } from "../../proto/units.ts";

const COLLECT_EVERY_MS = 10 * SECOND;
const giveFreePagesBack = koffi.load("libc.so.6").func("int malloc_trim(size_t pad)");

setInterval(() => {
  globalThis.gc?.();
  giveFreePagesBack(0);
}, COLLECT_EVERY_MS).unref();
