import { setTimeout as sleep } from "node:timers/promises";
import type { NatsConnection, ServerInfo } from "nats";
import type { Logger } from "pino";
import { errorOf, type Failure, failureOf, PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import type { Stop } from "../mesh.ts";
import { coalesce, logFailures } from "../pacing.ts";
import { type ClusterConnection, notPermitted } from "./connection.ts";
import { JetStream } from "./jetstream.ts";
import { findStore, identifyStore, makeStreams } from "./streams.ts";
import type { Role } from "./subjects.ts";

const CHECK_EVERY_MS = 3 * SECOND;
const RECHECK_MS = 250;
/** From one check to the next, and then to the move away from a server that fell silent. */
const VERDICT_LASTS_MS = 10 * SECOND;
/** How long a call waits for a verdict that is on its way. */
const VERDICT_WAIT_MS = SECOND;
const REACH_WITHIN_MS = 15 * SECOND;
const REACH_POLL_MS = 20;
const MAX_REFUSALS_LOGGED = 20;

const STARTING: Failure = {
  code: "unavailable",
  detail: "NATS is connected, but JetStream has not answered yet; check that most NATS servers are up",
};

/** Whether the store may be used, and if not, why. Each cause is logged once. */
export interface Health {
  /** Waits out a problem that may pass, and fails at once on any other. */
  reached(timeoutMs?: number): Promise<void>;
  /** Fails as `unavailable` while there is a problem. */
  ready(): Promise<void>;
  stop: Stop;
}

export function watchHealth(connection: ClusterConnection, role: Role, log: Logger): Health {
  const jetStream = new JetStream(connection);
  const logged = new Set<string>();
  const refused = new Set<string>();
  const streams = logFailures(log, {
    failing: "cannot make sure that NATS has every stream",
    recovered: "NATS has every stream",
  });
  let problem: Failure | undefined = failureOf(connection.state);
  let prepared: NatsConnection | undefined;
  let knownStore: string | undefined;
  let timer: NodeJS.Timeout | undefined;
  let verdictIsDue = true;
  /** The last check that passed. */
  let sound: { readonly server: ServerInfo | undefined; readonly at: number } | undefined;

  /** Looking over the streams waits for the slowest of their elections, so a store that is known is used meanwhile. */
  async function prepareStore(client: NatsConnection): Promise<void> {
    const isKnown = knownStore !== undefined && knownStore === (await findStore(jetStream))?.id;
    const making = makeStreams(jetStream, Boolean(client.info?.cluster));
    if (isKnown) {
      making.then(streams.succeeded, (error) => {
        prepared = undefined;
        if (!connection.closed) streams.failed(error);
      });
    } else {
      await making;
      knownStore = (await identifyStore(jetStream)).id;
    }
  }

  async function examine(): Promise<void> {
    const client = connection.state;
    if (client instanceof PcxError) throw client;
    if (role === "host" && prepared !== client) await prepareStore(client);
    // A node leaves the store to the hosts.
    else if (role !== "node") await identifyStore(jetStream);
    if ((problem || client.info?.server_id !== sound?.server?.server_id) && !connection.closed)
      log.info(`connected to NATS at ${client.getServer()}`);
    prepared = client;
    sound = { server: client.info, at: performance.now() };
  }

  const check = coalesce(async () => {
    try {
      await examine();
      problem = undefined;
      logged.clear();
    } catch (error) {
      problem = failureOf(error);
      prepared = undefined;
      if (problem.code !== "unavailable") sound = undefined;
      if (!logged.has(problem.detail) && !connection.closed) log.warn(problem.detail);
      logged.add(problem.detail);
    }
    verdictIsDue = false;
    clearTimeout(timer);
    if (!connection.closed) timer = setTimeout(check, problem ? RECHECK_MS : CHECK_EVERY_MS).unref();
  });

  async function waitWhile(isPending: () => boolean, timeoutMs: number): Promise<void> {
    const deadline = performance.now() + timeoutMs;
    while (isPending() && !connection.closed && performance.now() < deadline) await sleep(REACH_POLL_MS);
  }

  /** A check waits for the leader of the configuration's stream, which a call on another stream does not need. */
  function hasMovedWithinCluster({ info }: NatsConnection): boolean {
    if (!sound || !info?.cluster || performance.now() - sound.at > VERDICT_LASTS_MS) return false;
    return info.cluster === sound.server?.cluster && info.server_name !== sound.server.server_name;
  }

  connection.changes.add(() => {
    const { state } = connection;
    if (state instanceof PcxError) problem = failureOf(state);
    // Between a connection and its first check, the last attempt's failure is no longer the cause.
    else problem = hasMovedWithinCluster(state) ? undefined : STARTING;
    verdictIsDue = true;
    void check();
  });
  connection.refusals.add((subject) => {
    if (refused.has(subject) || refused.size >= MAX_REFUSALS_LOGGED) return;
    refused.add(subject);
    log.warn(notPermitted(subject).message);
  });

  return {
    async reached(timeoutMs = REACH_WITHIN_MS) {
      await waitWhile(() => problem?.code === "unavailable", timeoutMs);
      if (problem) throw errorOf(problem);
    },
    async ready() {
      if (problem) await waitWhile(() => verdictIsDue, VERDICT_WAIT_MS);
      if (problem) throw new PcxError("unavailable", problem.detail);
    },
    stop: () => clearTimeout(timer),
  };
}
