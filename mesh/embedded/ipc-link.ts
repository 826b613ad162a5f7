// The link between a primary process and its workers, on the channel that Node gives a forked process.
import type { ChildProcess } from "node:child_process";
import { createListeners } from "../listeners.ts";
import type { Stop } from "../mesh.ts";
import type { Link, LinkMessage } from "./link.ts";

/** Wrapped, so that the channel can carry other messages too. */
interface Envelope {
  readonly meshLink: LinkMessage;
}

export interface WorkerHub extends Link {
  /** For `node:cluster`, give it `worker.process`. A worker that exits is forgotten. */
  add(worker: ChildProcess): void;
}

/** The primary's end, which also passes each worker's messages to the others. */
export function linkToWorkers(): WorkerHub {
  const workers = new Set<ChildProcess>();
  const listeners = createListeners<[LinkMessage]>();

  function relay(message: LinkMessage, except?: ChildProcess): void {
    for (const worker of workers) if (worker !== except) worker.send({ meshLink: message }, ignoreLoss);
  }

  return {
    send: (message) => relay(message),
    onMessage: listeners.add,
    add(worker) {
      workers.add(worker);
      worker.once("disconnect", () => workers.delete(worker));
      listen(worker, (message) => {
        relay(message, worker);
        listeners.emit(message);
      });
    },
  };
}

/** A worker's end. */
export function linkToPrimary(): Link {
  return {
    send: (message) => void process.send?.({ meshLink: message }, ignoreLoss),
    onMessage: (listener) => listen(process, listener),
  };
}

function listen(channel: NodeJS.EventEmitter, listener: (message: LinkMessage) => void): Stop {
  const unwrap = (received: Partial<Envelope> | null): void => {
    if (received?.meshLink) listener(received.meshLink);
  };
  channel.on("message", unwrap);
  return () => void channel.off("message", unwrap);
}

/** Without a callback, sending to a process that has just died is an unhandled error. A link may lose messages. */
function ignoreLoss(): void {}
