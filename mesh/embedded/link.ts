import { asBuffer } from "../format.ts";
import { createListeners } from "../listeners.ts";
import { type Broadcast, MAX_BROADCAST_BYTES, type Stop, type Topic } from "../mesh.ts";
import { checkSize } from "../rules.ts";
import type { LocalRequests } from "./requests.ts";

/** Plain JSON, so that it crosses Node's IPC as it is. `body` is base64. */
export type LinkMessage =
  | { readonly kind: "append" }
  | { readonly kind: "broadcast"; readonly topic: Topic; readonly sender: string; readonly body: string };

/** A pipe to the other processes that have the same folder open. What is sent must not come back to its sender. */
export interface Link {
  send(message: LinkMessage): void;
  onMessage(listener: (message: LinkMessage) => void): Stop;
  /** Requests that reach those processes too. */
  readonly requests?: LocalRequests;
}

/** A link on which this process hears itself too, in a later turn. */
export function withEcho(siblings: Link | undefined): Link & { close: Stop } {
  const listeners = createListeners<[LinkMessage]>();
  const stop = siblings?.onMessage(listeners.emit);
  let closed = false;
  return {
    send(message) {
      if (closed) return;
      siblings?.send(message);
      setImmediate(listeners.emit, message);
    },
    onMessage: listeners.add,
    close() {
      closed = true;
      stop?.();
    },
  };
}

export function createBroadcast(link: Link, sender: string): Broadcast {
  return {
    publish(topic, body) {
      checkSize("the broadcast", body, MAX_BROADCAST_BYTES);
      link.send({ kind: "broadcast", topic, sender, body: asBuffer(body).toString("base64") });
    },
    subscribe: (topic, listener) =>
      link.onMessage((message) => {
        if (message.kind !== "broadcast" || message.topic !== topic) return;
        listener(Buffer.from(message.body, "base64"), message.sender);
      }),
  };
}
