import type { Command } from "commander";
import type { AgentView, ConversationView } from "../../proto/agent/port.ts";
import { action, hostAction } from "../action.ts";
import { describeApproval } from "./approvals.ts";

export function addAgentCommands(program: Command): void {
  program
    .command("chat <agent> [message]")
    .description("talk to an agent: one message, or one a line from standard input")
    .option("--conversation <name>", "go on with this conversation, or begin it")
    .action(
      action<{ conversation?: string }>(async ({ options, output }, agent, message) =>
        (await import("../chat.ts")).chat(options, output, agent, message),
      ),
    );

  const agent = program.command("agent").description("named agents, and their conversations");
  agent
    .command("list")
    .description("list the agents that you may use")
    .action(
      hostAction(async ({ client, output }) =>
        output.table((await client.tools.call<{ agents: AgentView[] }>("agent.list")).agents, {
          NAME: ({ name }) => name,
          STATUS: ({ status }) => status,
          OWNER: ({ owner }) => owner,
          WAITING: ({ approval }) => approval,
          DESCRIPTION: ({ description }) => description,
        }),
      ),
    );
  agent
    .command("show <name>")
    .description("show an agent, with the definition that is in force")
    .action(
      hostAction(async ({ client, output }, name) => {
        const shown = await client.tools.call<AgentView>("agent.get", { agent: name });
        const { definition, ...about } = shown;
        return output.fields(output.json ? shown : { ...about, ...definition });
      }),
    );
  agent
    .command("put <name> <file>")
    .description("create or replace an agent, from a definition in YAML or JSON")
    .action(
      hostAction(async ({ client, output }, name, path) => {
        const [{ YamlFile }, { AgentSpec }] = await Promise.all([
          import("../../files/yaml-file.ts"),
          import("../../proto/agent/spec.ts"),
        ]);
        const file = new YamlFile(path);
        const definition = file.check(AgentSpec, file.value);
        const put = await client.tools.call<AgentView>("agent.put", { agent: name, definition });
        if (!put.approval || output.json) return output.one(put, `${name} needs no approval, and is in use.`);
        const asks = await client.approvals.get(put.approval).then(describeApproval, () => []);
        return output.one(put, [`${name} waits for a person: pcx approve ${put.approval}`, ...asks]);
      }),
    );
  agent
    .command("delete <name>")
    .description("delete an agent, and end its turns")
    .action(
      hostAction(async ({ client, output }, name) =>
        output.one(await client.tools.call("agent.delete", { agent: name }), `Deleted agent ${name}.`),
      ),
    );
  agent
    .command("conversations <name>")
    .description("list an agent's conversations")
    .action(
      hostAction(async ({ client, output }, name) => {
        const all: ConversationView[] = [];
        let page: { items: ConversationView[]; next?: string } | undefined;
        do {
          page = await client.tools.call("agent.conversations", { agent: name, after: page?.next });
          all.push(...(page?.items ?? []));
        } while (page?.next);
        await output.table(
          all.sort((a, b) => b.updatedAt.localeCompare(a.updatedAt)),
          {
            CONVERSATION: ({ conversation }) => conversation,
            STATUS: ({ status }) => status,
            "STARTED BY": ({ startedBy }) => startedBy,
            UPDATED: ({ updatedAt }) => updatedAt,
          },
        );
      }),
    );
  agent
    .command("watch <name> <conversation>")
    .description("print a conversation, and follow it until its turn ends")
    .action(
      hostAction(async ({ client, output }, name, conversation) =>
        (await import("../chat.ts")).watch(client, output, { agent: name, conversation }),
      ),
    );
  agent
    .command("stop <name> <conversation>")
    .description("stop a conversation's turn")
    .action(
      hostAction(async ({ client, output }, name, conversation) =>
        output.one(await client.tools.call("agent.stop", { agent: name, conversation }), "The turn is stopping."),
      ),
    );
}
