import { Agent, BegunTurn, NewTurn } from "../../../proto/agent/api.ts";
import { type ConversationName, newConversationName } from "../../../proto/agent/port.ts";
import { NamesQuery, pickPage } from "../../../proto/api/paging.ts";
import { DAY } from "../../../proto/units.ts";
import { existingAgent, viewOfAgent } from "../../agents/documents.ts";
import type { CallerCalls } from "../../core/calls/caller-calls.ts";
import type { Store } from "../../core/store/store.ts";
import { type Route, route } from "../route.ts";
import { listOf } from "./resources.ts";

/** The longest that `limits.time` can be, so that the agent's own bound is what ends a turn. */
const TURN_TIMEOUT_MS = 24 * DAY;

export function agentRoutes({ documents, replica }: Store, calls: CallerCalls): Route[] {
  const catchUp = (): Promise<void> => replica.catchUp().catch(() => {});
  return [
    route({
      id: "agent.list",
      method: "GET",
      path: "/agents",
      summary: "List the agents",
      needs: "person",
      query: NamesQuery,
      reply: listOf(Agent),
      async answer({ workspace, query }) {
        await catchUp();
        const page = pickPage(documents.list("agent", workspace), ({ name }) => name, query);
        return { items: page.map((document) => ({ ...viewOfAgent(documents, document), definition: undefined })) };
      },
    }),
    route({
      id: "agent.get",
      method: "GET",
      path: "/agents/:name",
      summary: "Show an agent, with the definition that is in force",
      needs: "person",
      reply: Agent,
      answer: (request) => catchUp().then(() => viewOfAgent(documents, existingAgent(documents, request))),
    }),
    route({
      id: "agent.start",
      method: "POST",
      path: "/agents/:name/turns",
      summary: "Call the tool agent.ask, and answer once the turn has begun. It goes on when the caller leaves",
      needs: "caller",
      body: NewTurn,
      reply: BegunTurn,
      creates: true,
      answer: ({ identity, workspace, requestId, client, name: agent, body }) =>
        new Promise<ConversationName>((resolve, reject) => {
          const { message, conversation = newConversationName() } = body;
          // A turn logs its first line when it holds the conversation. From then on, that is where a failure shows.
          const onLog = (): void => resolve({ agent, conversation });
          const call = { identity, workspace, requestId, client, onLog, onLeave() {}, timeoutMs: TURN_TIMEOUT_MS };
          calls.call({ ...call, tool: "agent.ask", input: { agent, message, conversation } }).then(onLog, reject);
        }),
    }),
  ];
}
