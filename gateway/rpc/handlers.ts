import type { Keyring } from "../../access/keyring.ts";
import { encodeFramed, encodeJson } from "../../mesh/format.ts";
import type { Outbox } from "../../mesh/outbox.ts";
import type { Replica } from "../../mesh/replica.ts";
import type { WireRequest } from "../../module-rpc/server.ts";
import { toAbortSignal } from "../../platform/signal.ts";
import { Documents } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import type { DownloadRequest, RegistryRequest } from "../../proto/gateway/download.ts";
import { decodeGatewayRequest, type GatewayRequest } from "../../proto/gateway/rpc.ts";
import { onFirstUse } from "../http/first-use.ts";
import { fetchOnConnection } from "./connection-fetch.ts";
import type { TesterDeps } from "./connection-tester.ts";
import { type ExplainDeps, explain } from "./explain.ts";
import { postSpans } from "./spans.ts";
import { ToolTraffic, type ToolTrafficDeps } from "./tool-traffic.ts";
import { type GatewayModules, toolHandler } from "./tools.ts";

export interface RpcDeps extends ToolTrafficDeps, TesterDeps, ExplainDeps {
  readonly replica: Replica;
  readonly keyring: Keyring;
  readonly outbox: Outbox;
}

type Handler<Question> = (
  question: Question,
  deps: RpcDeps & { readonly traffic: ToolTraffic; readonly signal: AbortSignal },
) => Promise<Uint8Array>;

const loadDownloads = onFirstUse(() => import("./registries/downloads.ts"));
const loadNotices = onFirstUse(() => import("./notices.ts"));
const loadTester = onFirstUse(() => import("./connection-tester.ts"));
const loadIdentityProvider = onFirstUse(() => import("./identity-provider.ts"));
const loadLogin = onFirstUse(() => import("./login/flow.ts"));
const loadIssuerKeys = onFirstUse(() => import("./issuer-keys.ts"));

const askRegistry: Handler<RegistryRequest | DownloadRequest> = async (question, { replica, traffic, signal }) => {
  const { answerForRegistry } = await loadDownloads();
  return answerForRegistry(question, { documents: new Documents(replica), traffic, signal });
};

/** All that a host may ask of a gateway, besides tool calls. The rarer ones are loaded on first use. */
const HANDLERS: { readonly [Question in GatewayRequest as Question["op"]]: Handler<Question> } = {
  explain: async (question, deps) => encodeJson(await explain(question, deps)),
  spans: async (question, deps) => encodeJson(await postSpans(question, deps)),
  fetch: async (question, deps) => {
    const { record, reply } = await fetchOnConnection(question, deps);
    const head = reply && { status: reply.status, headers: reply.headers };
    return encodeFramed({ record, head }, reply?.body ?? Buffer.alloc(0));
  },
  notice: async (question, deps) => {
    const { sendNotice } = await loadNotices();
    return encodeJson(await sendNotice(question, deps));
  },
  test: async (question, deps) => {
    const { ConnectionTester } = await loadTester();
    return encodeJson(await new ConnectionTester(deps, question, deps.signal).run());
  },
  oidc: async (question, deps) => {
    const { askIdentityProvider } = await loadIdentityProvider();
    return encodeJson(await askIdentityProvider(question, deps));
  },
  login: async (question, deps) => {
    const { answerForLogin } = await loadLogin();
    return encodeJson(await answerForLogin(question, deps));
  },
  keys: async ({ issuer }, { fetcher }) => {
    const { fetchIssuerKeys } = await loadIssuerKeys();
    return encodeJson(await fetchIssuerKeys(issuer, fetcher));
  },
  registry: askRegistry,
  download: askRegistry,
};

/** Answers what hosts send over the mesh. */
export function rpcHandler(deps: RpcDeps, modules: GatewayModules): (request: WireRequest) => Promise<Uint8Array> {
  const traffic = new ToolTraffic(deps);
  const callTool = toolHandler({ ...deps, traffic }, modules);
  return async (request) => {
    const question = decodeGatewayRequest(request.body);
    if (!question) return callTool(request);
    if (!Object.hasOwn(HANDLERS, question.op))
      throw new PcxError(
        "unavailable",
        `the gateway ${deps.name} does not know the request ${question.op}; upgrade it`,
      );
    const handler = HANDLERS[question.op] as Handler<GatewayRequest>;
    return handler(question, { ...deps, traffic, signal: toAbortSignal(request.signal) });
  };
}
