import type { AuthOf } from "../../../proto/config/connection.ts";
import type { Credential } from "../credential.ts";

export function bearer({ token }: AuthOf<"bearer">): Credential {
  return { headers: ["Authorization", `Bearer ${token}`], secrets: [token] };
}
