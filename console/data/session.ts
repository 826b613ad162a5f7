import { createContext, useContext } from "react";
import { hasRight } from "../../access/name-rules.ts";
import type { Session } from "../../proto/api/session.ts";
import { api } from "./api.ts";
import { useRead } from "./hooks.ts";

export const SessionContext = createContext<Session | undefined>(undefined);

/** Which controls to offer. The server decides what is allowed. */
export interface Can {
  readonly approve: boolean;
  readonly administer: boolean;
  readonly operate: boolean;
}

/** Who is signed in, and in which workspace. */
export function useSession(): Session & { readonly can: Can } {
  const session = useContext(SessionContext) as Session;
  const { role, operator } = session;
  return { ...session, can: { approve: role !== "viewer", administer: role === "admin", operate: operator } };
}

/** Whether the person's rights name a tool, workflow or agent. It is undefined until they have been read. */
export function useMay(): (list: "tools" | "workflows" | "agents", name: string) => boolean | undefined {
  const rights = useRead(["whoami"], () => api.whoami()).data?.rights;
  return (list, name) => rights && hasRight(rights, list, name);
}
