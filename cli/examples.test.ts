import { expect, test } from "vitest";
import { commandsIn } from "../testkit/commands.ts";
import { blocksIn, PAGES, readPage } from "../testkit/manual.ts";
import { fullNameOf } from "./examples.ts";
import { createProgram } from "./program.ts";

function examplesInHelpOf(command) {
  let help = "";
  command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
  return help.match(/^Examples?:\n((?: {2}.+\n)+)$/m)?.[1].match(/\S.*/g) ?? [];
}

/** The words that a shell would give `pcx`. */
function argumentsOf(example: string): string[] {
  const words = example.match(/'[^']*'|"[^"]*"|\S+/g) ?? [];
  const redirection = words.findIndex((word) => word === "<" || word === ">");
  return words
    .slice(words.indexOf("pcx") + 1, redirection < 0 ? undefined : redirection)
    .map((word) => word.replace(/^(['"])(.*)\1$/, "$2"));
}

/** Parses as `pcx` does, and gives the name of the command in place of running it. */
function commandRunBy(example: string) {
  const program = createProgram();
  const run: string[] = [];
  for (const command of commandsIn(program)) {
    command.configureOutput({ writeErr: () => {} });
    if (command.commands.length === 0) command.action(() => void run.push(fullNameOf(command)));
  }
  program.parse(argumentsOf(example), { from: "user" });
  return run[0];
}

test("every command's help ends with examples, and each of them runs that command", () => {
  for (const command of commandsIn(createProgram())) {
    const name = fullNameOf(command);
    const examples = examplesInHelpOf(command);
    expect(examples, `${name} needs an example in cli/examples.ts`).not.toEqual([]);
    for (const example of examples) {
      expect(`${commandRunBy(example)} `.slice(0, name.length + 1), example).toBe(`${name} `);
      for (const json of argumentsOf(example).flatMap((word) => word.match(/\{.*/) ?? [])) JSON.parse(json);
    }
  }
});

test.for(["pcx logs --denid", "pcx token create", "pcx audit -n 0", "pcx host", "pcx status now"])(
  "%s would not pass as an example",
  (example) => expect(() => commandRunBy(example)).toThrow(/^error: /),
);

test("each command in the manual's samples is one that pcx takes", () => {
  const lines = PAGES.flatMap((page) => blocksIn(readPage(page), "sh")).flatMap((block) => block.split("\n"));
  const commands = lines.flatMap((line) => line.match(/^(?:sudo |\w+=\S+ )*pcx .*?(?= +[#&|]|$)/) ?? []);
  expect(commands.length).toBeGreaterThan(50);
  for (const command of commands) expect.soft(() => commandRunBy(command), command).not.toThrow();
});
