import type { Guard } from "../../netguard/guard.ts";
import { sourceOf } from "../../proto/config/secret-reference.ts";
import { hasCode, PcxError } from "../../proto/failure.ts";
import type { ConnectionTest, TestStage } from "../../proto/gateway/connection-test.ts";
import type { ConnectionTestRequest } from "../../proto/gateway/rpc.ts";
import { SECOND } from "../../proto/units.ts";
import type { Token } from "../credentials/token-source.ts";
import type { TokenSources } from "../credentials/token-sources.ts";
import { FaultError, faultOf } from "../http/fault.ts";
import { methodsOf } from "../http/methods.ts";
import { splitTarget } from "../http/query.ts";
import { SmtpSession } from "../mail/session.ts";
import type { Fetcher } from "../pipeline/fetch.ts";
import { toConnection } from "../pipeline/route.ts";
import type { Connection } from "../policy/connection.ts";
import type { Policy } from "../policy/policy.ts";
import type { FetchedSecrets } from "../secret-managers/fetched-secrets.ts";
import type { Dialer } from "../upstream/dialer.ts";

const MAX_WAIT_MS = 20 * SECOND;

export interface TesterDeps {
  readonly name: string;
  readonly guard: Guard;
  readonly policy: Policy;
  readonly dialer: Dialer;
  readonly fetcher: Fetcher;
  readonly tokens: TokenSources;
  readonly secrets: FetchedSecrets;
}

/** `pcx connection test`: takes a connection through each stage of its use. It sends no mail, and only a GET. */
export class ConnectionTester {
  readonly #deps: TesterDeps;
  readonly #request: ConnectionTestRequest;
  readonly #signal: AbortSignal;
  readonly #stages: TestStage[] = [];
  #stage: TestStage["stage"] = "configuration";
  #since = performance.now();

  constructor(deps: TesterDeps, request: ConnectionTestRequest, signal: AbortSignal) {
    this.#deps = deps;
    this.#request = request;
    this.#signal = signal;
  }

  async run(): Promise<ConnectionTest> {
    const { connection } = this.#request;
    const about = { connection, gateway: this.#deps.name, stages: this.#stages };
    try {
      await this.#tryStages();
      return { ...about, ok: true };
    } catch (error) {
      this.#note({ ok: false, ...faultOf(error, connection) });
      return { ...about, ok: false, failed: this.#stage };
    }
  }

  async #tryStages(): Promise<void> {
    const { guard, dialer, policy } = this.#deps;
    const { workspace, connection: name } = this.#request;
    const configured = policy.connections.get(workspace, name);
    if (!configured) throw new PcxError("unavailable", `this gateway does not have connection ${name} yet; try again`);
    if (policy.connections.isDisabled(workspace, name))
      throw new PcxError(
        "denied",
        `denied: connection ${name} is disabled; \`pcx connection enable ${name}\` turns it on`,
      );
    const { timeouts, document } = configured;
    this.#pass(`${document.url}, with ${document.auth ? `${document.auth.type} auth` : "no auth"}`);

    const connection = await this.#trySecrets(configured);
    const { destination } = connection;

    this.#stage = "dns";
    const verdict = await guard.check(destination);
    this.#pass(verdict.addresses.join(", "));

    this.#stage = "address";
    if (!verdict.allow) throw new PcxError("denied", verdict.detail);
    this.#pass(verdict.reason === "public" ? "public" : "within the connection's private ranges");

    const dialling = { timeoutMs: timeouts.connectMs, signal: this.#signal };
    this.#stage = "connect";
    const { socket } = await dialer.dial(destination, dialling);
    this.#pass(`${socket.remoteAddress}, port ${destination.port}`);
    socket.destroy();

    if (destination.secure) {
      this.#stage = "tls";
      const tls = { secureContext: destination.secureContext };
      (await dialer.dial(destination, { ...dialling, tls })).socket.destroy();
      this.#pass(`its certificate is good for ${destination.host}`);
    }
    await (connection.isMail ? this.#tryMail(connection) : this.#tryRequest(connection));
  }

  async #trySecrets(connection: Connection): Promise<Connection> {
    const { references } = connection.document;
    if (!references) return connection;
    this.#stage = "secret";
    const resolved = await this.#deps.secrets.fetchNow(connection);
    this.#pass(`fetched from ${[...new Set(Object.values(references).map(sourceOf))].join(" and ")}`);
    return resolved;
  }

  async #tryToken(connection: Connection): Promise<Token | undefined> {
    this.#stage = "token";
    const token = await this.#deps.tokens.of(connection)?.get();
    if (token) this.#pass(`in use until ${new Date(token.usableUntil).toISOString()}`);
    return token;
  }

  async #tryMail(connection: Connection): Promise<void> {
    this.#stage = "greeting";
    const session = await SmtpSession.dial(this.#deps.dialer, connection, this.#signal);
    this.#signal.addEventListener("abort", () => session.close());
    try {
      await session.greet().catch((error: unknown) => {
        if (hasCode(error, "tls_failed")) this.#stage = "tls";
        throw error;
      });
      const certificate = `a certificate that is good for ${connection.destination.host}`;
      this.#pass(`a mail server, with ${connection.document.mail?.starttls === false ? "no TLS" : certificate}`);
      const token = await this.#tryToken(connection);
      this.#stage = "login";
      await session.logIn(token);
      if (connection.secret.auth) this.#pass("accepted");
    } finally {
      session.close();
    }
  }

  async #tryRequest(connection: Connection): Promise<void> {
    await this.#tryToken(connection);
    this.#stage = "request";
    const { policy, fetcher } = this.#deps;
    const { workspace, caller, connection: name, path: asked } = this.#request;
    const [path, query] = splitTarget(asked ?? "");
    // Only the status is told, so a reserved connection can be tried too.
    const principal = policy.internalPrincipal(workspace, caller, [name]);
    const decision = principal.rules.toConnection(name, methodsOf("GET", [], query), path);
    if (!decision.allow && asked === undefined) {
      this.#pass("not tried: the connection's rules do not allow GET /. Name a path that they do");
      return;
    }
    // pcx's own requests are never held.
    if (decision.allow && decision.confirm) {
      this.#pass(`not tried: a person must confirm ${decision.confirm.rule}. Name a path that needs no yes`);
      return;
    }

    const { record } = await fetcher.fetch(
      { method: "GET", target: asked ?? "", headers: ["User-Agent", "pcx"] },
      { principal, router: toConnection(name), timeout: { ms: MAX_WAIT_MS, detail: `no reply in ${MAX_WAIT_MS} ms` } },
    );
    const { code, detail = "", status, headersMs } = record;
    if (code && headersMs === undefined) throw new FaultError({ code, detail });

    const answered = `GET ${path || "/"} answered ${status}`;
    if (status === 401 || status === 403)
      throw new PcxError("upstream_failed", `${answered}; check the credential, or name a path that it may read`);
    // Many APIs have nothing at their root.
    if (status >= (asked === undefined ? 500 : 400)) throw new PcxError("upstream_failed", answered);
    this.#pass(status < 400 ? answered : `${answered}, which says nothing of the credential. Name a path to try that`);
  }

  #pass(detail: string): void {
    this.#note({ ok: true, detail });
  }

  #note({ ok, detail, code }: Omit<TestStage, "stage" | "ms">): void {
    const now = performance.now();
    this.#stages.push({ stage: this.#stage, ok, ms: Math.round(now - this.#since), detail, code });
    this.#since = now;
  }
}
