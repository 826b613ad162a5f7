/** Load that keeps its rate whatever the replies do, as many independent callers would. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { createHistogram, type RecordableHistogram } from "node:perf_hooks";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { PcxError } from "../../proto/failure.ts";
import { KiB, SECOND } from "../../proto/units.ts";
import type { Load } from "../load.ts";

/** Linux is slow to find a port for more than 14,000. */
const MAX_CONNECTIONS = 13_000;
/** A load that has fallen behind must still read replies, or it would open a connection for every request. */
const MAX_SENT_AT_ONCE = 64;
const LAST_REPLIES_MS = 3 * SECOND;
/** Every reply is read into it, and looked at before the next. */
const INBOX = Buffer.alloc(64 * KiB);
const MAX_HEAD_BYTES = 512;

export interface Offer extends Pick<Load, "url" | "headers" | "seconds" | "warmUpSeconds"> {
  readonly perSecond: number;
}

export interface Replies {
  readonly perSecond: number;
  readonly p50: number;
  readonly p99: number;
}

/** Of the requests that fell due after the warm-up. */
export interface Uptake {
  readonly offeredPerSecond: number;
  /** With 200. */
  readonly served: Replies;
  /** With any other status. */
  readonly refused: Replies;
  /** Those that found no connection, lost theirs, or were still waiting at the end. */
  readonly unanswered: number;
  readonly slowestMs: number;
}

/** One connection, with one GET at a time. It reads just enough HTTP for replies that have a length. */
class Line {
  readonly socket: Socket;
  sentAt = 0;
  #status = 0;
  #bytesDue = 0;

  constructor({ hostname: host, port }: URL, onReply: (line: Line, status: number) => void) {
    const callback = (bytes: number): boolean => {
      if (this.#bytesDue === 0) this.#readHead(INBOX.toString("latin1", 0, Math.min(bytes, MAX_HEAD_BYTES)));
      this.#bytesDue -= bytes;
      if (this.#bytesDue === 0) onReply(this, this.#status);
      return true;
    };
    this.socket = connect({ host, port: Number(port), noDelay: true, onread: { buffer: INBOX, callback } });
    this.socket.on("error", () => {});
  }

  #readHead(text: string): void {
    this.#status = Number(text.slice("HTTP/1.1 ".length, "HTTP/1.1 200".length));
    this.#bytesDue = text.indexOf("\r\n\r\n") + 4 + Number(/content-length: (\d+)/i.exec(text)?.[1]);
  }
}

export function getRequest({ url, headers }: Pick<Load, "url" | "headers">): Buffer {
  const { host, pathname, search } = new URL(url);
  const fields = Object.entries({ host, ...headers }).map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.from(`GET ${pathname}${search} HTTP/1.1\r\n${fields.join("")}\r\n`);
}

/** Each millisecond, sends the requests that are due. One that finds no connection free opens another. */
export async function offerLoad(offer: Offer): Promise<Uptake> {
  const { perSecond, seconds, warmUpSeconds = 0 } = offer;
  const url = new URL(offer.url);
  const request = getRequest(offer);
  const [served, refused] = [createHistogram(), createHistogram()];
  const lines: Line[] = [];
  const free: Line[] = [];
  const startedAt = performance.now();
  const countFrom = startedAt + warmUpSeconds * SECOND;
  const endAt = countFrom + seconds * SECOND;

  function onReply(line: Line, status: number): void {
    const microseconds = Math.ceil((performance.now() - line.sentAt) * 1000);
    if (line.sentAt >= countFrom) (status === 200 ? served : refused).record(microseconds);
    free.push(line);
  }

  function send(): void {
    if (free.length === 0 && lines.length < MAX_CONNECTIONS) {
      const line = new Line(url, onReply);
      lines.push(line);
      free.push(line);
    }
    const line = free.pop();
    if (!line) return;
    line.sentAt = performance.now();
    line.socket.write(request);
  }

  let offered = 0;
  for (let sent = 0, now = startedAt; now < endAt; now = performance.now()) {
    const due = Math.floor(((now - startedAt) * perSecond) / SECOND) - sent;
    const count = Math.min(due, MAX_SENT_AT_ONCE);
    for (let left = count; left > 0; left--) send();
    sent += count;
    if (now >= countFrom) offered += count;
    await (due > count ? nextTurn() : sleep(1));
  }
  while (free.length < lines.length && performance.now() < endAt + LAST_REPLIES_MS) await sleep(10);
  await Promise.all(lines.map(({ socket }) => socket.closed || once(socket.destroy(), "close")));

  const summary = (microseconds: RecordableHistogram): Replies => ({
    perSecond: microseconds.count / seconds,
    p50: microseconds.percentile(50) / 1000,
    p99: microseconds.percentile(99) / 1000,
  });
  return {
    offeredPerSecond: offered / seconds,
    served: summary(served),
    refused: summary(refused),
    slowestMs: Math.max(served.max, refused.max) / 1000,
    unanswered: Math.max(0, offered - served.count - refused.count),
  };
}

/** How many of the requests in `seconds` were refused or left unanswered. */
export function countUnserved({ refused, unanswered }: Uptake, seconds: number): number {
  return Math.round(refused.perSecond * seconds) + unanswered;
}

/** For load that must all be served. */
export async function latencyOf(offer: Offer): Promise<Replies> {
  const uptake = await offerLoad(offer);
  const failed = countUnserved(uptake, offer.seconds);
  if (failed === 0) return uptake.served;
  throw new PcxError("upstream_failed", `${offer.url} did not serve ${failed} requests, so it has no figure`);
}
