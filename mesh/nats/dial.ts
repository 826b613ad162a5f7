import { once } from "node:events";
import { connect as connectSocket } from "node:net";
import { type ConnectionOptions, connect, credsAuthenticator, ErrorCode, type NatsConnection } from "nats";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { KiB, SECOND } from "../../proto/units.ts";
import { MAX_BATCH_BYTES } from "../mesh.ts";
import type { NatsCredentials, Server } from "./servers.ts";
import { inboxPrefix, type NatsIdentity, nameOf } from "./subjects.ts";

const DIAL_TIMEOUT_MS = 3 * SECOND;
/** A server may be silent for 3.5 s, and is given up within 4 s: no later than the earliest election in its place. */
const PING_EVERY_MS = SECOND / 2;
const MAX_UNANSWERED_PINGS = 7;
const NEEDED_PAYLOAD_BYTES = MAX_BATCH_BYTES + 16 * KiB;

/** The client leaves its socket open when a server never greets it, so such a server is first tried without it. */
const silent = new WeakSet<Server>();

/** One attempt on one server. Each way to fail says what to do about it. */
export async function dial(server: Server, self: NatsIdentity): Promise<NatsConnection> {
  let client: NatsConnection | undefined;
  try {
    if (silent.has(server)) await awaitGreeting(server);
    silent.delete(server);
    client = await connect({
      servers: server.label,
      name: `pcx ${self.role} ${nameOf(self.name)}`,
      inboxPrefix: inboxPrefix(self),
      timeout: DIAL_TIMEOUT_MS,
      pingInterval: PING_EVERY_MS,
      maxPingOut: MAX_UNANSWERED_PINGS,
      // The client's own reconnecting hides why it fails, and its own resolver skips the hosts file.
      reconnect: false,
      resolve: false,
      noAsyncTraces: true,
      // Without `host`, the certificate of a server dialled by IP address is checked against "localhost".
      tls: server.tls && ({ ...server.tls, host: server.host } as ConnectionOptions["tls"]),
      ...authentication(server.credentials),
    });
    checkServer(client, server);
    await checkIdentity(client, server, self);
    return client;
  } catch (error) {
    void client?.close();
    if (codeOf(error) === ErrorCode.Timeout) silent.add(server);
    throw error instanceof PcxError ? error : explain(error, server);
  }
}

function authentication(credentials: NatsCredentials | undefined): ConnectionOptions {
  if (!credentials) return {};
  if ("creds" in credentials) return { authenticator: credsAuthenticator(Buffer.from(credentials.creds)) };
  return "token" in credentials ? { token: credentials.token } : { user: credentials.user, pass: credentials.password };
}

async function awaitGreeting({ host, port }: Server): Promise<void> {
  const socket = connectSocket(port, host);
  await once(socket, "data", { signal: AbortSignal.timeout(DIAL_TIMEOUT_MS) }).finally(() => socket.destroy());
}

function checkServer({ info }: NatsConnection, { label }: Server): void {
  if (!info) throw new Error("it closed the connection");
  const refuse = (problem: string): PcxError => new PcxError("invalid", `the NATS server at ${label} ${problem}`);
  const [major = 0, minor = 0] = info.version.split(".").map(Number);
  if (major < 2 || (major === 2 && minor < (info.cluster ? 10 : 9))) {
    throw refuse(`is version ${info.version}; upgrade it, as pcx needs 2.10 for a cluster and 2.9 for a single server`);
  }
  if (!info.jetstream) throw refuse("has JetStream turned off; start it with --jetstream");
  if (info.max_payload < NEEDED_PAYLOAD_BYTES) {
    throw refuse(`takes messages of only ${info.max_payload} bytes; set its max_payload to 1MB or more`);
  }
}

/** Another tier's or another node's credential connects, and would then hear nothing. */
async function checkIdentity(client: NatsConnection, { label }: Server, self: NatsIdentity): Promise<void> {
  const probe = client.subscribe(`${inboxPrefix(self)}.probe`, { callback: () => {} });
  await Promise.race([client.flush(), client.closed()]);
  if (client.isClosed()) throw new Error("it closed the connection");
  if (probe.isClosed()) {
    throw new PcxError(
      "denied",
      `the NATS server at ${label} does not let this credential act as the ${self.role} ${nameOf(self.name)}; ` +
        `use that ${self.role}'s own credential`,
    );
  }
  probe.unsubscribe();
}

function explain(error: unknown, { label, credentials }: Server): PcxError {
  const code = codeOf(error);
  const server = `the NATS server at ${label}`;
  if (/^(AUTHORIZATION|.*AUTHENTICATION_EXPIRED|BAD_CREDS|ACCOUNT_EXPIRED)/.test(code)) {
    const problem = credentials ? "refused the credential; check it" : "needs a credential; give this process one";
    return new PcxError("unauthenticated", `${server} ${problem}`);
  }
  if (code === ErrorCode.ServerOptionNotAvailable) {
    return new PcxError("tls_failed", `${server} does not offer TLS; turn it on there, or connect without TLS`);
  }
  if (/TLS|SSL|CERT|SIGNATURE/.test(code)) {
    return new PcxError(
      "tls_failed",
      `TLS with ${server} failed (${messageOf(error).split("\n")[0]}); ` +
        "check the CA given to pcx, the names in the server's certificate, and any client certificate",
    );
  }
  const cause = [ErrorCode.Timeout, "ABORT_ERR"].includes(code) ? "no answer" : code || messageOf(error);
  return new PcxError("unavailable", `cannot reach ${server} (${cause}); check the address, and that it is running`);
}

function codeOf(error: unknown): string {
  return String((error as { code?: unknown } | undefined)?.code ?? "");
}
