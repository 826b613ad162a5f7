export { classify } from "./classify.ts";
export { type GuardedDispatcherOptions, guardedDispatcher } from "./dispatcher.ts";
export { GuardError } from "./error.ts";
export type { DnsOptions } from "./resolver.ts";
