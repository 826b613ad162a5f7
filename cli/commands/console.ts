import type { Command } from "commander";
import { hostAction } from "../action.ts";

export function addConsoleCommand(program: Command): void {
  program
    .command("console")
    .description("print a link that signs you in to the console, once")
    .option("--sign-out", "instead, end all your sessions and links")
    .action(
      hostAction<{ signOut?: boolean }>(async ({ client, options, output }) => {
        if (options.signOut) {
          await client.session.endAll();
          return output.one({ signedOut: true }, "You are signed out of every browser.");
        }
        const link = await client.session.link();
        return output.one(link, link.url);
      }),
    );
}
