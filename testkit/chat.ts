/** A chat's webhook on loopback. */
import { json } from "node:stream/consumers";
import { startUpstream, type Upstream } from "./upstream.ts";

export const CHAT_PATH = "/services/T0/B0/the-secret-path";

interface Notice {
  readonly text: string;
  readonly event: string;
  readonly id: string;
  readonly payload?: Record<string, unknown>;
  readonly events?: readonly Notice[];
}

export interface Chat extends Upstream {
  /** What it answers at `CHAT_PATH`. Anywhere else it answers 404, and echoes the path. */
  status: number;
  /** Those that it answered with 200. */
  readonly notices: Notice[];
  /** The payloads of the events of this name, whether they came alone or in a summary. */
  heard(event: string): unknown[];
}

export async function startChat(): Promise<Chat> {
  const notices: Notice[] = [];
  const upstream = await startUpstream(async (request, response) => {
    const notice = (await json(request)) as Notice;
    const status = request.url?.split("?")[0] === CHAT_PATH ? chat.status : 404;
    if (status === 200) notices.push(notice);
    response.writeHead(status).end(request.url);
  });
  const heard = (name: string): unknown[] =>
    notices
      .flatMap((notice) => notice.events ?? notice)
      .flatMap(({ event, payload }) => (event === name ? payload : []));
  const chat: Chat = { ...upstream, status: 200, notices, heard };
  return chat;
}
