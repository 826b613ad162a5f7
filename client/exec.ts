import type { IssuedToken, TokenInfo } from "../proto/api/admin.ts";
import type * as api from "../proto/exec/api.ts";
import type { Transport } from "./transport.ts";

/** What `pcx exec` asks of a host. */
export interface ExecClient {
  profile(query?: api.ExecQuery): Promise<api.ExecProfile>;
  createToken(token: api.NewExecToken): Promise<IssuedToken>;
  renewToken(id: string, life: api.ExecTokenLife): Promise<TokenInfo>;
  deleteToken(id: string): Promise<void>;
  /** Of the client's own token. */
  refusals(query: api.RefusalQuery): Promise<api.ExecRefusals>;
}

export function execClient({ send }: Transport): ExecClient {
  const pathOf = (id: string): string => `/exec/tokens/${encodeURIComponent(id)}`;
  return {
    profile: (body = {}) => send("POST", "/exec/profile", { body }),
    createToken: (body) => send("POST", "/exec/tokens", { body }),
    renewToken: (id, body) => send("POST", `${pathOf(id)}/renew`, { body }),
    deleteToken: (id) => send("DELETE", pathOf(id)),
    refusals: (query) => send("GET", "/exec/refusals", { query }),
  };
}
