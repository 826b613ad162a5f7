import { setTimeout as sleep } from "node:timers/promises";
import { DebugEvents, Events, type Msg, type NatsConnection, type Subscription } from "nats";
import type { Logger } from "pino";
import { PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { createListeners } from "../listeners.ts";
import type { Stop } from "../mesh.ts";
import { waitAtMost } from "../pacing.ts";
import { dial } from "./dial.ts";
import { parseServer, type Server, type ServerAddress } from "./servers.ts";
import type { NatsIdentity } from "./subjects.ts";

const REDIAL_MS = 400;
/** Where servers come back under new addresses, the oldest are forgotten. */
const MAX_DISCOVERED = 32;
const LEADER_ELECTED = "$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.";

interface Subscriber {
  readonly subject: string;
  readonly queue: string | undefined;
  readonly listener: (message: Msg) => void;
  subscription?: Subscription;
}

/** A connection to any one server of the cluster, made again for as long as it takes. */
export class ClusterConnection {
  /** After each attempt to connect, and each loss. */
  readonly changes = createListeners();
  /** With the subject that the server would not let this identity use. */
  readonly refusals = createListeners<[subject: string]>();
  readonly discoveries = createListeners();
  /** With the name of a stream that has a new leader. */
  readonly elections = createListeners<[stream: string]>();
  readonly #given: readonly Server[];
  readonly #discovered = new Map<string, Server>();
  readonly #interests = new Set<Subscriber>();
  readonly #closing = new AbortController();
  readonly #self: NatsIdentity;
  readonly #log: Logger;
  #state: NatsConnection | PcxError;
  #lastUsed: Server | undefined;

  constructor(servers: readonly Server[], self: NatsIdentity, log: Logger) {
    this.#given = servers;
    this.#self = self;
    this.#log = log;
    const labels = servers.map(({ label }) => label).join(", ");
    this.#state = new PcxError("unavailable", `NATS at ${labels} has not answered yet; check that it is running`);
    if (self.role !== "node")
      this.subscribe(`${LEADER_ELECTED}*`, ({ subject }) => this.elections.emit(subject.slice(LEADER_ELECTED.length)));
    void this.#stayConnected();
  }

  /** The client, or why there is none. */
  get state(): NatsConnection | PcxError {
    return this.#state;
  }

  get closed(): boolean {
    return this.#closing.signal.aborted;
  }

  client(): NatsConnection {
    if (this.#state instanceof PcxError) throw new PcxError("unavailable", this.#state.message);
    if (this.#state.isClosed()) throw lost();
    return this.#state;
  }

  addresses(): ServerAddress[] {
    return [...this.#given, ...this.#discovered.values()].map(({ host, port }) => ({ host, port }));
  }

  get isClustered(): boolean {
    return Boolean(this.#live()?.info?.cluster);
  }

  /** Best effort: while there is no connection, the message is dropped. */
  publish(subject: string, data?: Uint8Array): void {
    this.#live()?.publish(subject, data);
  }

  /** Lasts across reconnections. After it is stopped, messages already on their way still arrive. */
  subscribe(subject: string, listener: (message: Msg) => void, queue?: string): Stop {
    const interest: Subscriber = { subject, queue, listener };
    this.#interests.add(interest);
    this.#listen(interest);
    return () => {
      if (this.#interests.delete(interest)) interest.subscription?.drain().catch(() => {});
    };
  }

  /** Resolves once the server has read all that was sent, or plainly will not. */
  async flush(): Promise<void> {
    const client = this.#live();
    if (client) await waitAtMost(SECOND, client.flush());
  }

  async close(): Promise<void> {
    const client = this.#live();
    this.#closing.abort();
    await this.flush();
    this.#state = new PcxError("unavailable", "the connection to NATS is closed");
    this.changes.emit();
    if (client) await waitAtMost(SECOND, client.close());
  }

  #live(): NatsConnection | undefined {
    return this.#state instanceof PcxError || this.#state.isClosed() ? undefined : this.#state;
  }

  #listen(interest: Subscriber): void {
    const { subject, queue, listener } = interest;
    interest.subscription = this.#live()?.subscribe(subject, {
      queue,
      callback: (error, message) => {
        // An exception here would end the client's reading for good.
        try {
          if (!error) listener(message);
        } catch (bug) {
          this.#log.error({ err: bug, subject }, "a message from NATS could not be handled");
        }
      },
    });
  }

  #enter(state: NatsConnection | PcxError): void {
    if (this.closed) return;
    this.#state = state;
    for (const interest of this.#interests) this.#listen(interest);
    this.changes.emit();
  }

  async #stayConnected(): Promise<void> {
    while (!this.closed) {
      const outcome = await this.#dialAny();
      if (outcome instanceof PcxError) {
        this.#enter(outcome);
      } else {
        const [client, server] = outcome;
        this.#lastUsed = server;
        this.#discover(client, server);
        this.#enter(client);
        if (!this.closed) await Promise.race([client.closed(), this.#watch(client, server)]);
        void client.close();
        this.#enter(lost());
      }
      // Spread out, so that a fleet does not come back all at once; and sooner after a loss than after a refusal.
      const pauseMs = REDIAL_MS * (Math.random() / 2 + (outcome instanceof PcxError ? 1 : 0));
      await sleep(pauseMs, undefined, { signal: this.#closing.signal }).catch(() => {});
    }
  }

  async #dialAny(): Promise<[NatsConnection, Server] | PcxError> {
    const failures = new Map<Server, PcxError>();
    // The one just lost may have fallen silent, and would then cost a whole timeout.
    const lostLast = (servers: readonly Server[]): Server[] =>
      fromAnywhere(servers).sort((a, b) => Number(a === this.#lastUsed) - Number(b === this.#lastUsed));
    for (const server of [...lostLast(this.#given), ...lostLast([...this.#discovered.values()])]) {
      try {
        if (!this.closed) return [await dial(server, this.#self), server];
      } catch (error) {
        failures.set(server, error as PcxError);
      }
    }
    // In the order given, so that one cause makes one message. A server that said no tells more than a silent one.
    const causes = this.#given.flatMap((server) => failures.get(server) ?? []);
    return causes.find(({ code }) => code !== "unavailable") ?? causes[0] ?? lost();
  }

  /** Ends when the server stops answering pings. */
  async #watch(client: NatsConnection, server: Server): Promise<void> {
    for await (const { type, permissionContext } of client.status()) {
      if (type === DebugEvents.StaleConnection) return;
      if (type === Events.Update) this.#discover(client, server);
      if (permissionContext) this.refusals.emit(permissionContext.subject);
    }
  }

  #discover(client: NatsConnection, through: Server): void {
    for (const address of client.info?.connect_urls ?? []) {
      if (!URL.canParse(`nats://${address}`) || this.#discovered.has(address)) continue;
      const server = parseServer(address, through);
      if (this.#given.some(({ label }) => label === server.label)) continue;
      this.#discovered.set(address, server);
      for (const old of [...this.#discovered.keys()].slice(0, -MAX_DISCOVERED)) this.#discovered.delete(old);
      this.discoveries.emit();
    }
  }
}

export function notPermitted(subject: string): PcxError {
  return new PcxError(
    "denied",
    `NATS does not let this process's identity use ${subject}; compare its permissions with deploy/nats/identities.conf`,
  );
}

function lost(): PcxError {
  return new PcxError("unavailable", "the connection to NATS was lost; pcx is connecting again");
}

function fromAnywhere<T>(items: readonly T[]): T[] {
  const start = Math.floor(Math.random() * items.length);
  return [...items.slice(start), ...items.slice(0, start)];
}
