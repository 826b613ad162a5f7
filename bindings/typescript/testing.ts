import { PcxError } from "../../proto/failure.ts";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import type { CallHooks, LogLine, RunningModule } from "../../proto/module/call.ts";
import type { Json, JsonObject } from "../../proto/module/json.ts";
import { SECOND } from "../../proto/units.ts";
import { type Context, ModuleError } from "./context.ts";
import type { Module } from "./module.ts";

const CALL_MS = 30 * SECOND;

/** Stands in for other modules, by the name that the handler gives to `ctx.host.call`. */
type FakeTools = Readonly<Record<string, (request: JsonObject) => unknown>>;

/** The members of `ctx` that a test may set. */
type GivenContext = Partial<
  Pick<
    Context,
    "id" | "workspace" | "caller" | "sender" | "run" | "step" | "dry" | "idempotencyKey" | "settings" | "timeLeftMs"
  >
>;

/**
 * Calls a module's tools in a test, with no pcx.
 * ```ts
 * const host = new FakeHost(module, { tools: { "memory.get": () => ({ value: 1 }) } });
 * const reply = await host.call("greet", { name: "Ada" });
 * ```
 */
export class FakeHost {
  /** What handlers did, in order. */
  readonly calls: [tool: string, request: Json][] = [];
  readonly events: [event: string, payload: Json][] = [];
  readonly logs: LogLine[] = [];
  readonly #module: RunningModule;
  readonly #tools: FakeTools;

  constructor(module: Module, { tools = {} }: { readonly tools?: FakeTools } = {}) {
    this.#module = module.inProcess();
    this.#tools = tools;
  }

  /** Gives the reply as a caller sees it, or fails with a `ModuleError`. */
  async call<Reply = JsonObject>(tool: string, request: object = {}, given: GivenContext = {}): Promise<Reply> {
    const { caller = "tester", timeLeftMs = CALL_MS, ...others } = given;
    const sender = { kind: "caller", name: caller } as const;
    const context = { id: "test", workspace: "default", caller, sender, deadline: Date.now() + timeLeftMs, ...others };
    const hooks: CallHooks = {
      signal: new AbortController().signal,
      call: ({ tool, input }) => this.#answer(tool, asJson(input)),
      publish: async (event, payload) => void this.events.push([event, payload]),
      log: (line) => void this.logs.push(line),
    };
    try {
      return (await this.#module.call({ tool, input: asJson(request), context }, hooks)) as Reply;
    } catch (error) {
      throw error instanceof PcxError ? new ModuleError(error.code, error.message) : error;
    }
  }

  async #answer(tool: string, request: JsonObject): Promise<Json> {
    this.calls.push([tool, request]);
    const fake = this.#tools[tool];
    if (!fake) throw new ModuleError("not_found", `the fake host has no tool ${tool}; add it to its tools`);
    return asJson((await fake(request)) ?? {});
  }
}

function asJson(value: unknown): JsonObject {
  return parseJson(stringifyJson(value));
}
