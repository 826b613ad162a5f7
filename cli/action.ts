import { type Command, InvalidArgumentError } from "commander";
import type { Client } from "../client/index.ts";
import { textOf, withoutBlankLines } from "../files/text-file.ts";
import { parseJson } from "../proto/json.ts";
import type { Json } from "../proto/module/json.ts";
import { Output } from "./output.ts";

export interface GlobalOptions {
  readonly data: string;
  readonly workspace?: string;
  readonly json?: boolean;
}

export interface Invocation<Options> {
  readonly options: Options & GlobalOptions;
  readonly output: Output;
  readonly command: Command;
}

type Handler<Options, More> = (invocation: Invocation<Options> & More, ...operands: string[]) => Promise<unknown>;
type Action = (this: Command) => Promise<void>;

export function action<Options = object>(handler: Handler<Options, object>): Action {
  return async function () {
    const options = this.optsWithGlobals<Options & GlobalOptions>();
    await handler({ options, output: new Output(options.json), command: this }, ...this.args);
  };
}

/** An action that needs a running host. */
export function hostAction<Options = object>(handler: Handler<Options, { client: Client }>): Action {
  return action<Options>(async (invocation, ...operands) => {
    const { connect } = await import("./connect.ts");
    return handler({ ...invocation, client: await connect(invocation.options) }, ...operands);
  });
}

/** For an option that may be given many times. */
export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

export function count(value: string): number {
  if (/^[1-9]\d{0,8}$/.test(value)) return Number(value);
  throw new InvalidArgumentError("Give a whole number above zero.");
}

async function readInput(): Promise<string> {
  return textOf("standard input", Buffer.concat(await process.stdin.toArray()));
}

/** `-` stands for standard input. */
export async function readJson(json: string, command: Command): Promise<Json> {
  const text = json === "-" ? await readInput() : json;
  try {
    return parseJson(text);
  } catch {
    return command.error(`error: that is not valid JSON; quote it, as in '{"key":"a"}'`);
  }
}

/** From standard input, since arguments are seen by other users and kept in the shell's history. */
export async function readSecret(): Promise<string> {
  if (process.stdin.isTTY) console.error("Paste the secret, then press Enter and Ctrl-D.");
  return withoutBlankLines(await readInput());
}

/** The fields that were given, or undefined if none was. */
export function given<T extends object>(fields: T): T | undefined {
  const entries = Object.entries(fields).filter(([, value]) => value !== undefined);
  return entries.length > 0 ? (Object.fromEntries(entries) as T) : undefined;
}
