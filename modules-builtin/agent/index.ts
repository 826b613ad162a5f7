import { z } from "zod";
import { type Context, Effect, Module } from "../../bindings/typescript/index.ts";
import type { AgentPort } from "../../proto/agent/port.ts";
import { AgentSpec } from "../../proto/agent/spec.ts";
import { Name, Wait } from "../../proto/fields.ts";
import { durationMs } from "../../proto/units.ts";
import { parse } from "../../proto/validation.ts";

const RPC = "/pcx.agent.v1.Agents";
export const MAX_MESSAGE_LENGTH = 60_000;
/** The host bounds turns itself. A lower bound here would let turns that wait for others fill every place. */
export const CONCURRENCY = 20_000;

export type PortFor = (call: Context) => Promise<AgentPort>;

export const Message = z.string().max(MAX_MESSAGE_LENGTH).regex(/\S/, "is empty; say what is wanted");
const OfAgent = z.object({ agent: Name });
const OfConversation = OfAgent.extend({ conversation: Name });

/** Turns run in the host, which sends each of their calls as the agent. */
export function createAgentModule(portFor: PortFor): Module {
  const module = new Module({
    id: "post-cortex.agent",
    version: "1.0.0",
    description: "Runs named agents, each with a model, instructions and rights of its own.",
    proto: new URL("proto/agent.proto", import.meta.url),
    concurrency: CONCURRENCY,
  });
  function tool<Shape extends z.ZodObject>(
    name: string,
    effect: Effect,
    shape: Shape,
    handle: (port: AgentPort, request: z.infer<Shape>) => Promise<unknown>,
  ): void {
    const required = Object.keys(shape.shape).filter((key) => !shape.shape[key].safeParse(undefined).success);
    const reach = required.filter((key) => key === "agent");
    module.tool(`${RPC}/${name}`, { effect, required, reach }, async (ctx, request) =>
      handle(await portFor(ctx), parse(shape, request) as z.infer<Shape>),
    );
  }
  const { READ, WRITE, EXTERNAL } = Effect;

  tool("Ask", EXTERNAL, OfAgent.extend({ message: Message, conversation: Name.optional() }), (port, ask) =>
    port.ask(ask),
  );
  tool("Put", WRITE, OfAgent.extend({ definition: AgentSpec }), (port, { agent, definition }) =>
    port.put(agent, definition),
  );
  tool("Get", READ, OfAgent, (port, { agent }) => port.get(agent));
  tool("List", READ, z.object({}), async (port) => ({ agents: await port.list() }));
  tool("Delete", WRITE, OfAgent, (port, { agent }) => port.remove(agent));
  tool("Conversations", READ, OfAgent.extend({ after: Name.optional() }), (port, { agent, after }) =>
    port.conversations(agent, after),
  );
  tool(
    "Read",
    READ,
    OfConversation.extend({ after: z.int().default(0), wait: Wait.default("0s") }),
    (port, { after, wait, ...name }) => port.read(name, after, durationMs(wait)),
  );
  tool("Stop", WRITE, OfConversation, (port, name) => port.stop(name));
  return module;
}
