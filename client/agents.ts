import type { NewTurn } from "../proto/agent/api.ts";
import type { AgentView, ConversationName, ConversationView, Transcript } from "../proto/agent/port.ts";
import type { NamesQuery, Page } from "../proto/api/paging.ts";
import type { Transport } from "./transport.ts";

/** Any person may `list` and `get`. The rest need the tool of the same name (`agent.ask` to `start`), and the agent. */
export interface AgentsClient {
  list(query?: NamesQuery): Promise<AgentView[]>;
  get(name: string): Promise<AgentView>;
  /** Resolves once the turn has begun. It goes on until it ends or is stopped. */
  start(name: string, turn: NewTurn): Promise<ConversationName>;
  conversations(name: string, query?: { after?: string | undefined }): Promise<Page<ConversationView>>;
  read(name: ConversationName, query?: { after?: number; wait?: string; signal?: AbortSignal }): Promise<Transcript>;
  stop(name: ConversationName): Promise<void>;
}

export function agentsClient({ send, list }: Transport): AgentsClient {
  const one = (name: string): string => `/agents/${encodeURIComponent(name)}`;
  return {
    list: (query) => list("/agents", query),
    get: (name) => send("GET", one(name)),
    start: (name, body) => send("POST", `${one(name)}/turns`, { body }),
    conversations: (agent, query) => send("POST", "/tools/agent.conversations", { body: { agent, ...query } }),
    read: ({ agent, conversation }, { signal, ...query } = {}) =>
      send("POST", "/tools/agent.read", { body: { agent, conversation, ...query }, signal }),
    async stop({ agent, conversation }) {
      await send("POST", "/tools/agent.stop", { body: { agent, conversation } });
    },
  };
}
