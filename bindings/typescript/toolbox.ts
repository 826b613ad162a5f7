import type protobuf from "protobufjs";
import type { StartedCall } from "../../module-rpc/call-limiter.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import type { Call } from "../../proto/module/call.ts";
import { type Declaration, shortName, type ToolDeclaration } from "../../proto/module/declaration.ts";
import type { Json, JsonObject } from "../../proto/module/json.ts";
import { resolveSettings, type SettingsSchema } from "../../proto/module/settings.ts";
import { LiveCall, type Outside } from "./live-call.ts";
import { descriptionOf, jsonNameOf, wholeMessageShape } from "./messages.ts";
import type { Handler, ModuleOptions, ToolOptions } from "./options.ts";
import { loadProto, type Rpc, rpcsOf } from "./proto-files.ts";
import { type Direction, Mismatch, type Shape } from "./shapes.ts";

export const DEFAULT_CONCURRENCY = 8;

interface Tool {
  readonly declaration: ToolDeclaration;
  readonly request: Shape;
  readonly reply: Shape;
  readonly handler: Handler<never, unknown>;
}

/** A module's tools and events, and the running of one call. The same in a sandbox and out of one. */
export class Toolbox {
  readonly name: string;
  readonly #options: ModuleOptions;
  readonly #settings: SettingsSchema;
  readonly #rpcs: ReadonlyMap<string, Rpc>;
  readonly #events: ReadonlyMap<string, { readonly type: protobuf.Type; readonly shape: Shape }>;
  readonly #tools = new Map<string, Tool>();

  constructor(options: ModuleOptions) {
    const root = loadProto(options.proto);
    this.name = shortName(options.id);
    this.#options = options;
    this.#settings = settingsSchema(options.settings ?? {});
    this.#rpcs = rpcsOf(root);
    this.#events = new Map(
      Object.entries(options.events ?? {}).map(([name, message]) => {
        const type = root.lookupType(message);
        return [name, { type, shape: wholeMessageShape(type) }];
      }),
    );
  }

  add(path: string, options: ToolOptions, handler: Handler<never, unknown>): void {
    const rpc = this.#rpcs.get(path);
    if (!rpc) throw new Error(`the proto has no unary RPC ${path}; it has: ${[...this.#rpcs.keys()].join(", ")}`);
    const { effect, idempotent = false, reach = [], required = [] } = options;
    const name = options.name ?? rpc.method.name.replace(/^./, (letter) => letter.toLowerCase());
    if (this.#tools.has(name)) throw new Error(`two tools are named ${name}`);
    const fields = rpc.request.fieldsArray.map(jsonNameOf);
    const stray = [...reach, ...required].find((field) => !fields.includes(field));
    if (stray) throw new Error(`the tool ${name} has no argument "${stray}"; it has: ${fields.join(", ")}`);

    const request = wholeMessageShape(rpc.request, required);
    const reply = wholeMessageShape(rpc.reply);
    const description = descriptionOf(rpc.method);
    this.#tools.set(name, {
      declaration: {
        name,
        rpc: path,
        description,
        effect,
        idempotent,
        reach,
        input: request.schema,
        output: reply.schema,
      },
      request,
      reply,
      handler,
    });
  }

  declare(): Declaration {
    const { id, version, description = "", concurrency = DEFAULT_CONCURRENCY, grants = {}, uses = [] } = this.#options;
    const tools = [...this.#tools.values()].map((tool) => tool.declaration);
    const events = [...this.#events].map(([name, { type, shape }]) => ({
      name,
      description: descriptionOf(type),
      payload: shape.schema,
    }));
    const { connections, dirs } = this.#options;
    const reach = { ...(connections && { connections }), ...(dirs && { dirs }) };
    return { id, version, description, concurrency, tools, events, grants, uses, ...reach, settings: this.#settings };
  }

  /** Cancelling ends the call at once, even if its handler pays no heed to the signal. */
  start(call: Call, outside: Outside): StartedCall {
    const tool = this.#tools.get(call.tool);
    const name = `${this.name}.${call.tool}`;
    if (!tool) throw new PcxError("not_found", `there is no tool ${name}`);
    const request = convert(tool.request, call.input, "in", name);
    const settings = resolveSettings(this.#settings, call.context.settings);
    const ctx = new LiveCall(call.context, { settings, checkEvent: this.#checkEvent }, outside);

    const handle = async (): Promise<JsonObject> => {
      try {
        return convert(tool.reply, (await tool.handler(ctx, request as never)) ?? {}, "out", `the reply of ${name}`);
      } catch (error) {
        // A new error, so that one which was undelivered further down does not pass for this call's.
        if (error instanceof PcxError) throw new PcxError(error.code, error.message);
        ctx.log.error(error instanceof Error && error.stack ? error.stack : messageOf(error));
        throw new PcxError("internal", `${name} failed: ${messageOf(error)}`);
      } finally {
        ctx.end();
      }
    };
    let fail: (reason: PcxError) => void;
    const done = new Promise<JsonObject>((resolve, reject) => {
      fail = reject;
      handle().then(resolve, reject);
    });
    return {
      done,
      cancel(reason) {
        fail(reason);
        ctx.end(reason);
      },
    };
  }

  readonly #checkEvent = (name: string, payload: object): Json => {
    const event = this.#events.get(name);
    if (!event) throw new PcxError("internal", `${this.name} does not declare the event "${name}"; add it to events`);
    return convert(event.shape, payload, "out", `the event ${name}`);
  };
}

/** A wrong value on the way in is the caller's fault; on the way out, the module's. */
function convert(shape: Shape, value: unknown, direction: Direction, what: string): JsonObject {
  try {
    return shape.convert(value, direction, 0) as JsonObject;
  } catch (error) {
    if (!(error instanceof Mismatch)) throw error;
    if (direction === "in") throw new PcxError("invalid", `${what}: ${error.describe("the arguments")}`);
    throw new PcxError("internal", `${what} does not fit its message: ${error.describe("it")}`);
  }
}

function settingsSchema(settings: NonNullable<ModuleOptions["settings"]>): SettingsSchema {
  const entries = Object.entries(settings);
  return {
    type: "object",
    properties: Object.fromEntries(
      entries.map(([name, { secret, required: _, ...schema }]) => [
        name,
        secret ? { ...schema, writeOnly: true } : schema,
      ]),
    ),
    required: entries.filter(([, { required }]) => required).map(([name]) => name),
    additionalProperties: false,
  };
}
