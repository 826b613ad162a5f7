import type { HttpAsk } from "../../proto/module/http-port.ts";

const REDIRECTS = [301, 302, 303, 307, 308];
/** Any other header could be a credential of the caller's own. */
const HARMLESS_HEADERS = ["accept", "accept-language", "content-type", "range", "user-agent"];

/** The request that a redirect asks for, or undefined if the reply is not one that can be followed. */
export function redirected(ask: HttpAsk, status: number, location: string | undefined): HttpAsk | undefined {
  if (location === undefined || !REDIRECTS.includes(status)) return undefined;
  const place = placeOf(ask, location);
  if (!place) return undefined;
  const headers = place.sameOrigin ? ask.headers : ask.headers.filter(([name]) => HARMLESS_HEADERS.includes(name));
  const next = { ...ask, connection: place.connection, target: place.target, headers };
  const becomesGet = status === 303 ? ask.method !== "HEAD" : status < 303 && ask.method === "POST";
  return becomesGet
    ? { ...next, method: "GET", body: undefined, headers: headers.filter(([name]) => name !== "content-type") }
    : next;
}

export function placeOf(
  { connection, target }: HttpAsk,
  location: string,
): { connection?: string; target: string; sameOrigin: boolean } | undefined {
  const written = location.replace(/#.*/, "");
  // The gateway has turned a URL below the connection's into a path, and only that is sent the key.
  if (connection !== undefined && !URL.canParse(written)) return { connection, target: written, sameOrigin: true };
  const url = URL.parse(written, connection === undefined ? target : undefined);
  if (url?.protocol !== "https:" && url?.protocol !== "http:") return undefined;
  return { target: url.href, sameOrigin: connection === undefined && url.origin === new URL(target).origin };
}
