import { delimiter } from "node:path";
import { fileURLToPath } from "node:url";
import fc from "fast-check";

// A fixed seed keeps runs repeatable; set PCX_TEST_SEED to explore others.
const seed = Number(process.env.PCX_TEST_SEED || 20_261_225);
if (!Number.isInteger(seed) || seed < 1)
  throw new Error(`PCX_TEST_SEED is ${process.env.PCX_TEST_SEED}; give a whole number from 1`);
fc.configureGlobal({ seed });

// Where get-tools.sh puts Deno and a free-threaded Python.
process.env.PATH = [fileURLToPath(new URL("../.tools", import.meta.url)), process.env.PATH].join(delimiter);
