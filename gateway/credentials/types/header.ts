import type { AuthOf } from "../../../proto/config/connection.ts";
import type { Credential } from "../credential.ts";

export function header({ name, prefix = "", token }: AuthOf<"header">): Credential {
  // If the scheme was written into the token, the key after it may be echoed alone.
  return { headers: [name, prefix + token], secrets: [token, token.replace(/^[A-Za-z-]+ (?:[a-z]+=)?/, "")] };
}
