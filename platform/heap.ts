/** Imported before any work, since each collection sets the size at which the next one comes. */
import { setFlagsFromString } from "node:v8";

// On a machine with memory to spare, V8 would let garbage grow to three times what is in use.
setFlagsFromString("--heap-growing-percent=50");
