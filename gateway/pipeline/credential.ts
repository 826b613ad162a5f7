import { type Credential, isRefusal, type Signer, withKey } from "../credentials/credential.ts";
import type { Token, TokenSource } from "../credentials/token-source.ts";
import { joinTarget } from "../http/query.ts";
import { type BodyBudget, readWholeBody } from "./body-buffer.ts";
import type { RequestContext } from "./context.ts";
import { replaceSecrets } from "./secrets.ts";
import type { Outcome, Stage, StageDeps } from "./stage.ts";

/** Sets what is sent: the caller's path below the connection's, and the connection's key, token or signature. */
export const addCredential: Stage = (context, deps) => {
  const { tokens, bodies } = deps;
  const { route, headers } = context;
  const { connection } = context.permit;
  if (!connection) {
    context.outgoing = { target: joinTarget(route.path, route.query), headers };
    return undefined;
  }
  const { credential, ownPath, basePath } = connection;
  const target = joinTarget(route.path === "" ? ownPath : basePath + route.path, withKey(credential, route.query));
  context.outgoing = { target, headers: headers.concat(credential.headers) };
  const source = credential.grant && tokens.of(connection);
  if (source) return addToken(context, credential, source, deps);
  return credential.sign && sign(context, credential.sign, bodies);
};

async function sign(context: RequestContext, signer: Signer, bodies: BodyBudget): Promise<undefined> {
  const { request, permit, outgoing, body, accessToken } = context;
  const readBody = (maxBytes: number): Promise<Buffer> => readWholeBody(context, bodies, { maxBytes });
  const { origin } = permit.destination;
  context.outgoing = await signer({ ...outgoing, method: request.method, origin, body, readBody }, accessToken);
  return undefined;
}

/** The caller waits no longer than its own timeout. The renewal goes on without it, and is stored. */
function addToken(
  context: RequestContext,
  credential: Credential,
  source: TokenSource,
  deps: StageDeps,
): Promise<Outcome> | undefined {
  if (!context.accessToken) resendOnceIfRefused(context, credential, source);
  const use = (token: Token): Promise<undefined> | undefined => {
    if (context.finished) return undefined;
    context.accessToken = token;
    if (credential.sign) return sign(context, credential.sign, deps.bodies);
    context.outgoing.headers.push("Authorization", `Bearer ${token.value}`);
    return undefined;
  };
  const token = source.get();
  if (!(token instanceof Promise)) return use(token);
  context.watchdog.expect("token", context.permit.timeouts.headersMs);
  return token.then(use, async (error: unknown) => {
    // The token endpoint may have refused a secret that has since been rotated.
    if (await replaceSecrets(context, deps)) return addCredential(context, deps);
    throw error;
  });
}

function resendOnceIfRefused(context: RequestContext, credential: Credential, source: TokenSource): void {
  let resends = 0;
  context.resendIf(
    (status) =>
      isRefusal(credential, status) &&
      source.discard(context.accessToken as Token) &&
      context.canBeResent &&
      resends++ === 0,
  );
}
