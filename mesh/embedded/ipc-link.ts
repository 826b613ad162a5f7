// The link between a primary process and its workers, on the channel that Node gives a forked process.
// Requests hold bytes, so the channel needs `serialization: "advanced"`.
import type { ChildProcess } from "node:child_process";
import { createListeners } from "../listeners.ts";
import type { ProcessAddress, Stop } from "../mesh.ts";
import { RequestChannel, type RequestFrame } from "./ipc-requests.ts";
import type { Link, LinkMessage } from "./link.ts";
import { createRequests } from "./requests.ts";

/** Wrapped, so that the channel can carry other messages too. */
interface Envelope {
  readonly meshLink?: LinkMessage;
  readonly meshRequest?: RequestFrame;
  /** A worker has begun or ceased to serve an address. */
  readonly meshServer?: { readonly id: number; readonly at?: ProcessAddress };
}

export interface WorkerHub extends Link {
  /** For `node:cluster`, give it `worker.process`. A worker that exits is forgotten. */
  add(worker: ChildProcess): void;
}

/** The primary's end, which also passes each worker's messages and requests to the others. */
export function linkToWorkers(): WorkerHub {
  const workers = new Set<ChildProcess>();
  const listeners = createListeners<[LinkMessage]>();
  const requests = createRequests();

  function relay(message: LinkMessage, except?: ChildProcess): void {
    for (const worker of workers) if (worker !== except) worker.send({ meshLink: message }, ignoreLoss);
  }

  function add(worker: ChildProcess): void {
    const channel = new RequestChannel(requests, (meshRequest) => worker.send({ meshRequest }, ignoreLoss));
    const servers = new Map<number, Stop>();
    workers.add(worker);
    worker.on("message", ({ meshLink, meshRequest, meshServer }: Envelope) => {
      if (meshLink) {
        relay(meshLink, worker);
        listeners.emit(meshLink);
      } else if (meshRequest) channel.receive(meshRequest);
      else if (meshServer) {
        const { id, at } = meshServer;
        servers.get(id)?.();
        servers.delete(id);
        if (at && workers.has(worker))
          servers.set(
            id,
            requests.add(at, (request) => channel.forward(at, request)),
          );
      }
    });
    // `disconnect` does not come if the worker dies while a socket is being handed to it.
    worker.once("exit", () => {
      workers.delete(worker);
      for (const stop of servers.values()) stop();
      channel.close();
    });
  }

  return { send: (message) => relay(message), onMessage: listeners.add, requests, add };
}

/** A worker's end. A request for an address that it does not serve itself goes to the primary. */
export function linkToPrimary(): Link {
  const tell = (envelope: Envelope): void => void process.send?.(envelope, ignoreLoss);
  const listeners = createListeners<[LinkMessage]>();
  const requests = createRequests((to, request) => channel.forward(to, request));
  const channel: RequestChannel = new RequestChannel(requests, (meshRequest) => tell({ meshRequest }));
  let lastServer = 0;
  process.on("message", ({ meshLink, meshRequest }: Envelope) => {
    if (meshLink) listeners.emit(meshLink);
    else if (meshRequest) channel.receive(meshRequest);
  });
  return {
    send: (meshLink) => tell({ meshLink }),
    onMessage: listeners.add,
    requests: {
      ...requests,
      async serve(at, handler) {
        const id = ++lastServer;
        const stop = requests.add(at, handler);
        tell({ meshServer: { id, at } });
        return () => {
          stop();
          tell({ meshServer: { id } });
        };
      },
    },
  };
}

/** Without a callback, sending to a process that has just died is an unhandled error. Its exit reports the loss. */
function ignoreLoss(): void {}
