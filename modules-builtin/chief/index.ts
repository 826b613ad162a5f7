import { z } from "zod";
import { Effect, Module } from "../../bindings/typescript/index.ts";
import type { AgentPort } from "../../proto/agent/port.ts";
import { hasCode } from "../../proto/failure.ts";
import { Name } from "../../proto/fields.ts";
import { parse } from "../../proto/validation.ts";
import { CONCURRENCY, Message, type PortFor } from "../agent/index.ts";
import { Members, type TaskOutcome, Team } from "../team/team.ts";

/** For all the results of one round together. */
const MAX_RESULTS_LENGTH = 50_000;

const RunRequest = z.object({ agent: Name, members: Members, board: Name, goal: Message });

function resultsOf(ended: readonly TaskOutcome[]): string {
  const share = MAX_RESULTS_LENGTH / ended.length;
  const lines = ended.map(({ task, member, status, title, result }) =>
    JSON.stringify({ task, member, status, title, result }).slice(0, share),
  );
  return `These tasks have ended. Add more if the goal needs them; otherwise answer with your report.\n\n${lines.join("\n")}`;
}

/** It ends once a round has no task, which the team's bound on tasks makes sure of. */
async function run(port: AgentPort, { agent, members, board, goal }: z.infer<typeof RunRequest>): Promise<object> {
  const team = await Team.gather(port, board, members);
  await port.callAs(agent, "board.create", { name: board }).catch((error: unknown) => {
    if (!hasCode(error, "conflict")) throw error;
  });
  const message = [
    `Split this goal into tasks. Add each to the board ${board} with board_addTask, with a member as its assignee, and then answer. You will be given their results.`,
    `The members, each with its own tools:\n${team.roster}`,
    `The goal:\n${goal}`,
  ].join("\n\n");
  let answer = await port.ask({ agent, message });
  const { conversation } = answer;
  for (let ended = await team.work(); ended.length > 0; ended = await team.work())
    answer = await port.ask({ agent, conversation, message: resultsOf(ended) });
  return { report: answer.text, conversation, tasks: team.tasks, unfinished: team.unfinished };
}

export function createChiefModule(portFor: PortFor): Module {
  const reach = ["agent", "members", "board"];
  return new Module({
    id: "post-cortex.chief",
    version: "1.0.0",
    description: "Has an agent split a goal into tasks for a team, and report.",
    proto: new URL("proto/chief.proto", import.meta.url),
    concurrency: CONCURRENCY,
  }).tool(
    "/pcx.chief.v1.Chief/Run",
    { effect: Effect.EXTERNAL, required: [...reach, "goal"], reach },
    async (ctx, request) => run(await portFor(ctx), parse(RunRequest, request)),
  );
}
