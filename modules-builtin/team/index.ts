import { z } from "zod";
import { Effect, Module } from "../../bindings/typescript/index.ts";
import { Name } from "../../proto/fields.ts";
import { parse } from "../../proto/validation.ts";
import { CONCURRENCY, type PortFor } from "../agent/index.ts";
import { Members, Team } from "./team.ts";

const WorkRequest = z.object({ board: Name, members: Members });

export function createTeamModule(portFor: PortFor): Module {
  const options = { effect: Effect.EXTERNAL, required: ["board", "members"], reach: ["board", "members"] };
  return new Module({
    id: "post-cortex.team",
    version: "1.0.0",
    description: "Has agents do their tasks on a board, and hand work to each other there.",
    proto: new URL("proto/team.proto", import.meta.url),
    concurrency: CONCURRENCY,
  }).tool("/pcx.team.v1.Team/Work", options, async (ctx, request) => {
    const { board, members } = parse(WorkRequest, request);
    const team = await Team.gather(await portFor(ctx), board, members);
    return { tasks: await team.work(), unfinished: team.unfinished };
  });
}
