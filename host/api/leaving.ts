import type { FastifyReply } from "fastify";

/** Calls back if the client leaves before its answer, or has left already. */
export function onLeave({ raw: response }: FastifyReply, listener: () => void): void {
  if (response.destroyed || response.req.socket.readableEnded) listener();
  else response.once("close", () => response.writableFinished || listener());
}
