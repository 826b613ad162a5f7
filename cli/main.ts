#!/usr/bin/env node
import { CommanderError } from "commander";
import { failureOf } from "../proto/failure.ts";
import { printable } from "./output.ts";
import { createProgram } from "./program.ts";

// Not sooner: once a flag has changed, V8 compiles each of Node's own modules afresh, which help need not wait for.
const program = createProgram().hook("preAction", async () => void (await import("../platform/heap.ts")));

// `pcx logs | head` closes the pipe once it has enough.
process.stdout.on("error", (error: NodeJS.ErrnoException) => process.exit(error.code === "EPIPE" ? 0 : 1));

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2;
  } else {
    const failure = failureOf(error);
    if (program.opts().json) console.log(JSON.stringify(failure));
    console.error(
      failure.detail
        .split("\n")
        .map((line) => `pcx: ${printable(line)}`)
        .join("\n"),
    );
    process.exitCode = 1;
  }
}
