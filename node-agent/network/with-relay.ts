import { existsSync, realpathSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { writeTrustBundle } from "../../platform/trust-bundle.ts";
import type { Named } from "../../proto/config/documents.ts";
import type { LogLine } from "../../proto/module/call.ts";
import { RELAY, RELAY_URL } from "../../proto/module/relay.ts";
import type { ModuleSpec } from "../../proto/module/spec.ts";
import { caVariables } from "../../proto/proxy-variables.ts";
import type { CodeStore } from "../code/store.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import { Relay } from "./relay.ts";
import type { RelayTokens } from "./relay-tokens.ts";

/** The authorities that the machine trusts. Their neighbours hold private keys. */
const AUTHORITIES = ["/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust/extracted"];

const PROXY_VARIABLES = {
  HTTP_PROXY: RELAY_URL,
  HTTPS_PROXY: RELAY_URL,
  NO_PROXY: RELAY.host,
  http_proxy: RELAY_URL,
  https_proxy: RELAY_URL,
  no_proxy: RELAY.host,
  PCX_GATEWAY: RELAY_URL,
};

export interface RelaySite {
  readonly code: CodeStore;
  readonly relayTokens: RelayTokens;
  log(module: Named, line: LogLine): void;
}

/** The same sandbox, in which the module and each program that it runs have a relay, and know of it. */
export function withRelay(sandbox: Sandbox, module: ModuleSpec, { code, relayTokens, log }: RelaySite): Sandbox {
  const preload = `--import=${pathToFileURL(code.own("node-agent/network/use-proxy"))}`;
  const authorities = AUTHORITIES.filter(existsSync).map((path) => realpathSync(path));
  return {
    ...sandbox,
    start(job) {
      const relay = new Relay(relayTokens.sourceFor(module), (line) => log(module, line));
      const caFile = module.trustsCa && relayTokens.ca && writeTrustBundle(code.folder, relayTokens.ca);
      const confined = sandbox.start({
        ...job,
        env: {
          ...PROXY_VARIABLES,
          ...caVariables(caFile),
          ...job.env,
          NODE_OPTIONS: `${preload} ${job.env.NODE_OPTIONS ?? ""}`,
        },
        code: [...job.code, ...code.shared, ...authorities, ...(caFile ? [caFile] : [])],
        onConnection: (socket) => relay.accept(socket),
      });
      void confined.ended.then(() => relay.close());
      return Object.assign(confined, { networkDenials: () => relay.denials });
    },
  };
}
