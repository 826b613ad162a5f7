export { Decimal, parseJson, stringifyJson } from "../../proto/json.ts";
export { Effect } from "../../proto/module/declaration.ts";
export { type Context, ModuleError } from "./context.ts";
export { Module } from "./module.ts";
export type { ModuleOptions, ToolOptions } from "./options.ts";
