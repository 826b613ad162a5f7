import { createContext, useContext } from "react";
import type { Session } from "../../proto/api/session.ts";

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
