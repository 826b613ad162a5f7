import { delimiter } from "node:path";
import { fileURLToPath } from "node:url";
import fc from "fast-check";

// A fixed seed keeps runs repeatable; set PCX_TEST_SEED to explore others.
fc.configureGlobal({ seed: Number(process.env.PCX_TEST_SEED ?? 20_261_225) });

// Where get-tools.sh puts Deno and a free-threaded Python.
process.env.PATH = [fileURLToPath(new URL("../.tools", import.meta.url)), process.env.PATH].join(delimiter);
