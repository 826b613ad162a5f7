// `@post-cortex/module`, as a module in the sandbox imports it. Deno and the kernel refuse the network too, but cannot
// say what to use.
export * from "../../../bindings/typescript/index.ts";

const NO_NETWORK =
  'a custom module has no network: add post-cortex.http to its uses, and call ctx.host.call("http.request", { connection, path })';

const ownFetch = globalThis.fetch;

// Packages load their WebAssembly so.
globalThis.fetch = (target, options) =>
  /^(data|blob|file):/.test(target instanceof Request ? target.url : String(target))
    ? ownFetch(target, options)
    : Promise.reject(new TypeError(NO_NETWORK));
