import type { Command } from "commander";
import type { NotifyStatus } from "../../client/index.ts";
import { hostAction } from "../action.ts";

type Rule = Pick<NotifyStatus, "on" | "connection" | "to">;

const RULE_COLUMNS = {
  CONNECTION: ({ connection }: Rule) => connection,
  TO: ({ to }: Rule) => to?.join(", "),
  ON: ({ on }: Rule) => on.join(", "),
};

export function addNotifyCommands(program: Command): void {
  const notify = program.command("notify").description("the rules of pcx.yaml that tell people of events");
  notify
    .command("list")
    .description("list the rules, with what each has yet to deliver")
    .action(
      hostAction(async ({ client, output }) =>
        output.table(await client.notify.list(), {
          ...RULE_COLUMNS,
          WAITING: ({ waiting }) => waiting,
          SINCE: ({ since }) => since,
          FAILURE: ({ failure }) => failure,
        }),
      ),
    );
  notify
    .command("test")
    .description("send a test notice by every rule, and say how each went")
    .action(
      hostAction(async ({ client, output }) => {
        const results = await client.notify.test();
        await output.table(results, { ...RULE_COLUMNS, RESULT: ({ failure }) => failure ?? "delivered" });
        if (results.some(({ delivered }) => !delivered)) process.exitCode = 1;
      }),
    );
}
