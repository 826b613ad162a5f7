import { randomBytes } from "node:crypto";
import type { Msg } from "nats";
import { SECOND } from "../../proto/units.ts";
import { FORMATS } from "../format.ts";
import type { Stop } from "../mesh.ts";
import { cancelled, type ServiceAddress, stoppedMidway, takesNoCallbacks } from "../rules.ts";
import type { ClusterConnection } from "./connection.ts";
import { type RpcFrame, readFrame } from "./frames.ts";
import { RpcClient, type RpcOptions } from "./rpc-client.ts";
import { type RpcHandler, RpcServer } from "./rpc-server.ts";
import {
  callSubject,
  EVERYONE,
  lineSubject,
  type NatsIdentity,
  openStep,
  type Peer,
  senderOf,
  servedAs,
} from "./subjects.ts";

/**
 * Requests over core NATS. The first message goes to an address; all others go on the line between the two processes.
 * Who sent a message is read from its subject, which the server has checked, and no reply subject is ever followed.
 */
export interface NatsRpc {
  ask(to: ServiceAddress, body: Uint8Array, options: RpcOptions): Promise<Uint8Array>;
  serve(at: ServiceAddress, handler: RpcHandler): Stop;
  close(): void;
}

export function createCalls(connection: ClusterConnection, identity: NatsIdentity, storeFormat: () => number): NatsRpc {
  const self = { ...identity, instance: randomBytes(9).toString("base64url") };
  const client = new RpcClient(connection, self, storeFormat);
  const server = new RpcServer(connection, self, client);
  const cancelSubjects = new Set<string>();
  const servings = new Set<Stop>();

  function listen(subject: string, onFrame: (frame: RpcFrame, body: Buffer, from: Peer) => void, queue?: string): Stop {
    const onMessage = (message: Msg): void => {
      const read = readFrame(message.data);
      if (read) onFrame(...read, { ...senderOf(message.subject), instance: read[0].instance });
    };
    return connection.subscribe(subject, onMessage, queue);
  }

  function takeCallback(ask: RpcFrame & { kind: "ask" }, first: Buffer, from: Peer): void {
    const parent = client.find(ask.parent ?? "", from);
    const handler: RpcHandler = async ({ body, signal }) => {
      if (!parent) throw cancelled();
      if (!parent.options.onCallback) throw takesNoCallbacks();
      return parent.options.onCallback(body, signal);
    };
    server.take(ask, first, from, handler, parent?.exchange);
  }

  listen(lineSubject(self, EVERYONE), (frame, body, from) => {
    if (frame.kind === "ask") takeCallback(frame, body, from);
    else if (frame.kind === "answer" || frame.to === "asker") client.hear(frame, body, from);
    else server.hear(frame, body, from);
  });

  const beats = setInterval(() => {
    for (const exchange of [...client.exchanges(), ...server.exchanges()]) exchange.beat();
  }, SECOND).unref();

  return {
    ask: (to, body, options) => client.ask(to, body, options),

    serve(at, handler) {
      // Kept after serving stops, since open requests can still be cancelled.
      const cancels = callSubject(servedAs(at), "cancel", EVERYONE);
      if (!cancelSubjects.has(cancels)) listen(cancels, (frame, body, from) => server.hear(frame, body, from));
      cancelSubjects.add(cancels);

      const stops = FORMATS.map((format) =>
        listen(
          callSubject(servedAs(at), openStep(format), EVERYONE),
          (frame, body, from) => frame.kind === "ask" && server.take(frame, body, from, handler),
          "pcx",
        ),
      );
      const stop = (): void => {
        for (const stopOne of stops) stopOne();
      };
      servings.add(stop);
      return () => {
        servings.delete(stop);
        stop();
      };
    },

    close() {
      clearInterval(beats);
      for (const stop of servings) stop();
      for (const exchange of [...server.exchanges(), ...client.exchanges()]) exchange.fail(stoppedMidway());
    },
  };
}
