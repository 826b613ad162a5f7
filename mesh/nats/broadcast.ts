import { ErrorCode, type NatsError } from "nats";
import { SECOND } from "../../proto/units.ts";
import { encodeJson } from "../format.ts";
import { type Broadcast, MAX_BROADCAST_BYTES } from "../mesh.ts";
import { checkSize } from "../rules.ts";
import type { ClusterConnection } from "./connection.ts";
import { broadcastSubject, EVERYONE, type NatsIdentity, nameOf, senderOf } from "./subjects.ts";

export function createBroadcast(connection: ClusterConnection, self: NatsIdentity): Broadcast {
  return {
    publish(topic, body) {
      checkSize("the broadcast", body, MAX_BROADCAST_BYTES);
      connection.publish(broadcastSubject(topic, self), body);
    },

    async isUnheard(topic) {
      try {
        await connection.client().request(broadcastSubject(topic, self), encodeJson({}), { timeout: SECOND });
        return false;
      } catch (error) {
        return (error as NatsError).code === ErrorCode.NoResponders;
      }
    },

    subscribe(topic, listener) {
      // A node hears the roll call and itself, and nothing of the rest of the fleet.
      const from = self.role === "node" && topic !== "roll-call" ? self : EVERYONE;
      let stopped = false;
      const stop = connection.subscribe(broadcastSubject(topic, from), ({ subject, data }) => {
        const { name, role } = senderOf(subject);
        if (!stopped) listener(Buffer.from(data), nameOf(name), role);
      });
      return () => {
        stopped = true;
        stop();
      };
    },
  };
}
