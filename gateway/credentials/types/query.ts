import type { AuthOf } from "../../../proto/config/connection.ts";
import type { Credential } from "../credential.ts";

export function query({ name, token }: AuthOf<"query">): Credential {
  const pair = `${encodeURIComponent(name)}=${encodeURIComponent(token)}`;
  return { headers: [], query: { name, pair }, secrets: [token] };
}
