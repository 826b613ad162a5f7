/** What the gateway's tests share. */
import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { expect, onTestFinished, vi } from "vitest";
import { type ClientOptions, WebSocket } from "ws";
import type { LogRecord } from "../client/index.ts";
import { type Answer, type Asking, ask, type RawClient, sendRaw } from "./http.ts";
import { type Pcx, TOKEN } from "./pcx.ts";
import { startUpstream, type Upstream } from "./upstream.ts";

/** An upstream's key. Its `+`, `/` and `=` give each of its encodings a spelling of its own. */
export const KEY = "sk-live+Zq8/Vw3xT9mK2pL7=";
export const BEARER = { type: "bearer", token: KEY };
export const AS_CI = { authorization: `Bearer ${TOKEN}` };

export function tokenOf(caller: string): string {
  return `${caller}-token-0123456789abcdefghij`;
}

/** Gives each caller the token that `tokenOf` names. */
export function withTokens(callers: Record<string, object>): Record<string, object> {
  return Object.fromEntries(Object.entries(callers).map(([name, spec]) => [name, { token: tokenOf(name), ...spec }]));
}

export function as(caller: string): { headers: { authorization: string } } {
  return { headers: { authorization: `Bearer ${tokenOf(caller)}` } };
}

export function basic(user: string, password: string): string {
  return `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}`;
}

/** A request's head by the caller `ci`, for `sendRaw`. */
export function rawHead(methodAndTarget: string, ...headers: string[]): string {
  return [`${methodAndTarget} HTTP/1.1`, "Host: pcx", `Authorization: Bearer ${TOKEN}`, ...headers, "\r\n"].join(
    "\r\n",
  );
}

/** An absolute-form request to the forward proxy. */
export function askByProxy(pcx: Pcx, url: string, caller = "ci", asking: Asking = {}): Promise<Answer> {
  const headers = { "proxy-authorization": basic("pcx", tokenOf(caller)), ...asking.headers };
  return ask(pcx.gateway, url, { ...asking, headers });
}

/** Resolves once the CONNECT is answered, whatever the answer. */
export async function openTunnel(pcx: Pcx, authority: string, caller = "ci"): Promise<RawClient & { status: number }> {
  const credential = `Proxy-Authorization: ${basic("pcx", tokenOf(caller))}`;
  const client = sendRaw(pcx.gateway, `CONNECT ${authority} HTTP/1.1\r\nHost: pcx\r\n${credential}\r\n\r\n`);
  await once(client.socket, "data");
  return { ...client, status: Number(client.received().split(" ")[1]) };
}

export function openWebSocket(pcx: Pcx, path: string, options: ClientOptions = {}): WebSocket {
  const socket = new WebSocket(pcx.gateway + path, { headers: AS_CI, ...options }).on("error", () => {});
  onTestFinished(() => socket.terminate());
  return socket;
}

export function until<T>(condition: () => T | Promise<T>): Promise<NonNullable<Exclude<T, false>>> {
  return vi.waitUntil(condition, { timeout: 15_000, interval: 10 }) as Promise<NonNullable<Exclude<T, false>>>;
}

/** The traffic record of a reply, or of a raw client's first reply. */
export function recordOf(pcx: Pcx, reply: Pick<IncomingMessage, "headers"> | RawClient): Promise<LogRecord> {
  const id = "headers" in reply ? reply.headers["pcx-request-id"] : /request-id: (\S+)/.exec(reply.received())?.[1];
  expect(id).toBeTypeOf("string");
  return until(async () => (await pcx.records({ requestId: id as string }))[0]);
}

/** Answers `ok`, but leaves each request for a path that holds `/hold` to the test. */
export async function startHoldingUpstream(): Promise<Upstream & { nextHeld(): Promise<ServerResponse> }> {
  const held: ServerResponse[] = [];
  const upstream = await startUpstream((request, response) =>
    request.url?.includes("/hold") ? held.push(response) : request.resume().on("end", () => response.end("ok")),
  );
  return { ...upstream, nextHeld: () => until(() => held.shift()) };
}
