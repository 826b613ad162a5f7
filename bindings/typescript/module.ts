import type { RunningModule } from "../../proto/module/call.ts";
import { CallGate } from "../../proto/module/call-gate.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import type { Handler, ModuleOptions, ToolOptions } from "./options.ts";
import { Toolbox } from "./toolbox.ts";

/**
 * ```ts
 * const module = new Module({ id: "greet", version: "0.1.0", proto: "greet/v1/greet.proto" });
 * module.tool("/example.greet.v1.Greeter/Greet", { effect: Effect.READ }, async (ctx, { name }) => ({
 *   text: `Hello, ${name}`,
 * }));
 * module.run();
 * ```
 */
export class Module {
  readonly #toolbox: Toolbox;
  #serving: Promise<void> | undefined;

  constructor(options: ModuleOptions) {
    this.#toolbox = new Toolbox(options);
  }

  /** Serves an RPC of the proto as a tool. The RPC's comment is the tool's description. */
  tool<Request = JsonObject, Reply = unknown>(
    rpc: string,
    options: ToolOptions,
    handler: Handler<Request, Reply>,
  ): this {
    this.#toolbox.add(rpc, options, handler);
    return this;
  }

  /** Serves on the socket that the node agent gives. */
  run(): void {
    // Loaded late, so that a module which runs in-process never pays for gRPC.
    this.#serving ??= import("./serve.ts").then(({ serve }) => serve(this.#toolbox));
  }

  /** Takes calls in this process, with no sandbox: for tests, and for the built-ins that live in a tier. */
  inProcess(): RunningModule {
    const toolbox = this.#toolbox;
    const declaration = toolbox.declare();
    const gate = new CallGate(toolbox.name, declaration.concurrency);
    return { declaration, call: (call, hooks) => gate.pass(call, hooks.signal, () => toolbox.start(call, hooks)) };
  }
}
