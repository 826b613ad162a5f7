import { readTextFile } from "../../files/text-file.ts";
import type { Settings } from "../../proto/config/settings.ts";
import { PcxError } from "../../proto/failure.ts";
import { isToken } from "./grant.ts";

/**
 * The token in a file of this machine, to be sent to `url`. Connections come through the API, so only the gateway's
 * own settings say which file may go where.
 */
export function readTokenFile(path: string, { origin }: URL, allowed: Settings["tokenFiles"]): string {
  if (!allowed?.[path]?.includes(origin)) {
    const advice = `add \`tokenFiles: { ${path}: [${origin}] }\` to each gateway's pcx.yaml`;
    throw new PcxError("denied", `this gateway may not send ${path} to ${origin}; ${advice}`);
  }
  const token = readTextFile(path).trim();
  if (isToken(token)) return token;
  throw new PcxError("invalid", `${path} holds no token, which is one line of printable ASCII`);
}
