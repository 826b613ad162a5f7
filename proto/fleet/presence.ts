import { SECOND } from "../units.ts";

/** A process that has not reported for this long is shown as silent, and is given no more work. */
export const SILENT_AFTER_MS = 4 * SECOND;
