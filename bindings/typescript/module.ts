import { parentPort } from "node:worker_threads";
import { CallLimiter } from "../../module-rpc/call-limiter.ts";
import type { RunningModule } from "../../proto/module/call.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import type { Handler, ModuleOptions, ToolOptions } from "./options.ts";
import { Toolbox } from "./toolbox.ts";

const ENTRY = /[\\/]module\.[jt]s$/;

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
  readonly #workers: number;
  #serving: Promise<void> | undefined;

  constructor(options: ModuleOptions) {
    const { workers = 0 } = options;
    if (!Number.isInteger(workers) || workers < 0) throw new Error("workers must be a whole number, 0 or more");
    this.#toolbox = new Toolbox(options);
    this.#workers = workers;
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

  /** Serves on the socket that the node agent gives. Does nothing when a test imports `module.ts`. */
  run(): void {
    const program = process.argv[1] ?? "";
    if (ENTRY.test(program)) this.#serving ??= this.#serve(program);
  }

  /** Loaded late, so that a module which runs in-process, or a worker, never pays for gRPC. */
  async #serve(program: string): Promise<void> {
    if (parentPort) (await import("./workers.ts")).serveAsWorker(this.#toolbox, parentPort);
    else (await import("./serve.ts")).serve(this.#toolbox, program, this.#workers);
  }

  /**
   * Takes calls in this process, with no sandbox: for `FakeHost`, and for the built-ins that live in a tier.
   * @internal
   */
  inProcess(): RunningModule {
    const toolbox = this.#toolbox;
    const declaration = toolbox.declare();
    const limiter = new CallLimiter(toolbox.name, declaration.concurrency);
    return { declaration, call: (call, hooks) => limiter.pass(call, hooks.signal, () => toolbox.start(call, hooks)) };
  }
}
