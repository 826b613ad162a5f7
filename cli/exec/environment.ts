import { HOME, OWN_FOLDER } from "../../node-agent/exec/plan.ts";
import { PcxError } from "../../proto/failure.ts";
import { formatEndpoint } from "../../proto/http.ts";
import { RELAY, RELAY_URL } from "../../proto/module/relay.ts";
import { proxyVariables } from "../../proto/proxy-variables.ts";
import { readOwnToken } from "../own-token.ts";

export const MCP = { host: RELAY.host, port: 7401 } as const;
export const CA_FILE = `${OWN_FOLDER}/ca-bundle.pem`;
const DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin";

const HARMLESS =
  /^(PATH|SHELL|USER|LOGNAME|TERM|TERM_PROGRAM(_VERSION)?|COLORTERM|(NO|FORCE)_COLOR|COLUMNS|LINES|LANG(UAGE)?|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|TZ|EDITOR|VISUAL|PAGER|CI)$/;

/** What `--env` asks for. A name alone takes its value from this process, and is left out if it has none. */
export function namedVariables(flags: readonly string[], own: NodeJS.ProcessEnv): Record<string, string> {
  const entries = flags.flatMap((flag) => {
    const [, name, written] = /^([A-Za-z_]\w*)(?:=(.*))?$/s.exec(flag) ?? [];
    if (name === undefined)
      throw new PcxError("invalid", "--env takes NAME or NAME=VALUE, such as --env NODE_ENV=test");
    const value = written ?? own[name];
    const token = readOwnToken(own);
    if (token && value?.includes(token))
      throw new PcxError(
        "invalid",
        `--env ${name} would give the program PCX_TOKEN, which it does not need; leave it out`,
      );
    return value === undefined ? [] : [[name, value]];
  });
  return Object.fromEntries(entries);
}

export function environmentOf(
  own: NodeJS.ProcessEnv,
  placeholders: Readonly<Record<string, string>>,
  named: Readonly<Record<string, string>>,
): Record<string, string> {
  const noProxy = ["localhost", "127.0.0.1", "::1", "0.0.0.0", RELAY.host].join(",");
  return {
    ...placeholders,
    PATH: DEFAULT_PATH,
    ...Object.fromEntries(Object.entries(own).filter(([name]) => HARMLESS.test(name))),
    ...proxyVariables({ proxyUrl: RELAY_URL, caFile: CA_FILE, noProxy }),
    HOME,
    PCX_GATEWAY: RELAY_URL,
    PCX_MCP_URL: `http://${formatEndpoint(MCP)}/mcp`,
    ...named,
  };
}
