import { METHODS } from "node:http";
import { ModuleError } from "../../bindings/typescript/index.ts";
import { stringifyJson } from "../../proto/json.ts";
import type { HttpAsk } from "../../proto/module/http-port.ts";
import { isObject, type Json, type JsonObject } from "../../proto/module/json.ts";

export interface HttpRequest {
  readonly connection?: string;
  readonly url?: string;
  readonly method: string;
  readonly path: string;
  readonly query?: JsonObject;
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: Json;
  readonly form?: JsonObject;
  readonly bytes?: Uint8Array;
  readonly accept: readonly number[];
  readonly redirects: number;
}

function wrong(field: string, problem: string): ModuleError {
  return new ModuleError("invalid", `http.request: "${field}" ${problem}`);
}

export function askOf(request: HttpRequest): HttpAsk {
  const method = request.method.toUpperCase() || "GET";
  if (!METHODS.includes(method) || method === "CONNECT") throw wrong("method", "is not one that can be sent");
  const [body, type] = contentOf(request);
  const headers = new Map([["user-agent", "pcx"]]);
  if (type) headers.set("content-type", type);
  for (const [name, value] of Object.entries(request.headers)) {
    if (!/^[!#$%&'*+.^`|~\w-]+$/.test(name))
      throw wrong("headers", `holds ${JSON.stringify(name.slice(0, 100))}, which is not a header name`);
    if (/[^\t\x20-\x7e]/.test(value)) throw wrong(`headers.${name}`, "may hold only printable ASCII, on one line");
    headers.set(name.toLowerCase(), value);
  }
  headers.delete("content-length");
  return { connection: request.connection, target: targetOf(request), method, headers: [...headers], body };
}

function targetOf({ connection, url, path, query }: HttpRequest): string {
  if (connection === undefined && url === undefined) throw wrong("connection", 'or "url" is required');
  if (url !== undefined && path) throw wrong("path", 'goes with "connection"; with "url", write it in the URL');
  if (!/^([/?][^#]*)?$/.test(path)) throw wrong("path", "must start with /, and hold no #");
  const target = url === undefined ? escapeUnsendable(path) : wholeUrl(url);
  const pairs = encodePairs(query ?? {}, "query");
  return pairs ? `${target}${target.includes("?") ? "&" : "?"}${pairs}` : target;
}

function wholeUrl(written: string): string {
  const [, origin, rest = ""] = /^(https?:\/\/[^/?#\s]+)([/?][^#]*)?(?:#.*)?$/i.exec(written.trim()) ?? [];
  if (!origin) throw wrong("url", "must start with https:// or http://");
  return origin + escapeUnsendable(rest);
}

/** What is already encoded keeps its bytes. */
function escapeUnsendable(text: string): string {
  return text.replace(/[^\x21-\x7e]+/g, encode);
}

function encode(text: string): string {
  // The round trip replaces half of a surrogate pair, which has no encoding.
  return encodeURIComponent(Buffer.from(text).toString());
}

function encodePairs(fields: JsonObject, field: string): string {
  const pairs = Object.entries(fields).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => {
      if (isObject(value) || Array.isArray(value))
        throw wrong(`${field}.${name}`, "must be text, a number, true or false, or a list of those");
      return value === null ? [] : `${encode(name)}=${encode(String(value))}`;
    }),
  );
  return pairs.join("&");
}

function contentOf({ body, form, bytes }: HttpRequest): [body?: Uint8Array, type?: string] {
  if (bytes !== undefined) return [bytes, "application/octet-stream"];
  if (form !== undefined) return [Buffer.from(encodePairs(form, "form")), "application/x-www-form-urlencoded"];
  if (typeof body === "string") return [Buffer.from(body), "text/plain; charset=utf-8"];
  return body === undefined || body === null ? [] : [Buffer.from(stringifyJson(body)), "application/json"];
}
