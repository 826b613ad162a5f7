import type { AuthOf } from "../../../proto/config/connection.ts";
import type { Credential } from "../credential.ts";

export function aws(keys: AuthOf<"aws">): Credential {
  return {
    headers: [],
    sign: (request) => loadSigV4().then(({ sign }) => sign(keys, request)),
    awsService: keys.service,
    secrets: [keys.sessionToken ?? ""],
  };
}

let sigV4: Promise<typeof import("../sigv4.ts")> | undefined;

/** Few gateways need it, and it slows a start. */
function loadSigV4(): NonNullable<typeof sigV4> {
  sigV4 ??= import("../sigv4.ts");
  return sigV4;
}
