/**
 * llhttp, the parser inside Node, in the WebAssembly build that undici ships. That file is no part of undici's API, so
 * package.json pins undici's version and llhttp.test.ts fails if the build changes.
 */

import simd from "undici/lib/llhttp/llhttp_simd-wasm.js";
import portable from "undici/lib/llhttp/llhttp-wasm.js";

export const REQUEST = 1;
export const OK = 0;
export const PAUSED = 21;

/** A pointer into llhttp's memory. */
type Pointer = number;

/** Each returns OK, or something else to stop the parser. */
export interface Callbacks {
  onMessageBegin(): number;
  onUrl(at: Pointer, length: number): number;
  onHeaderName(at: Pointer, length: number): number;
  onHeaderValue(at: Pointer, length: number): number;
  onHeadersComplete(upgrade: boolean, keepAlive: boolean): number;
  onBody(at: Pointer, length: number): number;
}

export interface Llhttp {
  readonly memory: { readonly buffer: ArrayBuffer };
  malloc(bytes: number): Pointer;
  llhttp_alloc(type: number): Pointer;
  llhttp_free(parser: Pointer): void;
  llhttp_reset(parser: Pointer): void;
  /** Returns PAUSED at the end of each message. */
  llhttp_execute(parser: Pointer, at: Pointer, length: number): number;
  llhttp_get_error_pos(parser: Pointer): Pointer;
  llhttp_get_error_reason(parser: Pointer): Pointer;
  llhttp_get_http_major(parser: Pointer): number;
  llhttp_get_http_minor(parser: Pointer): number;
  llhttp_get_method(parser: Pointer): number;
  llhttp_method_name(method: number): Pointer;
}

/** `current` says whose parser is running. */
export function instantiate(current: () => Callbacks): Llhttp {
  // Where undici takes the same build, V8 compiles it once for both.
  const binary = process.arch === "x64" || process.arch === "arm64" ? simd : portable;
  const env = {
    wasm_on_message_begin: () => current().onMessageBegin(),
    wasm_on_status: () => OK,
    wasm_on_url: (_: Pointer, at: Pointer, length: number) => current().onUrl(at, length),
    wasm_on_header_field: (_: Pointer, at: Pointer, length: number) => current().onHeaderName(at, length),
    wasm_on_header_value: (_: Pointer, at: Pointer, length: number) => current().onHeaderValue(at, length),
    wasm_on_headers_complete: (_: Pointer, _status: number, upgrade: number, keepAlive: number) =>
      current().onHeadersComplete(upgrade === 1, keepAlive === 1),
    wasm_on_body: (_: Pointer, at: Pointer, length: number) => current().onBody(at, length),
    wasm_on_message_complete: () => PAUSED,
  };
  return new WebAssembly.Instance(new WebAssembly.Module(binary), { env }).exports as Llhttp;
}

export function textAt({ memory }: Llhttp, at: Pointer): string {
  const bytes = Buffer.from(memory.buffer, at);
  return bytes.toString("latin1", 0, bytes.indexOf(0));
}
