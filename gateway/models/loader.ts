import { type ConnectionDocument, documentKey } from "../../proto/config/documents.ts";
import { onFirstUse } from "../http/first-use.ts";
import type { RequestContext } from "../pipeline/context.ts";
import type { ModelStages, Outcome } from "../pipeline/stage.ts";
import type { Models, ModelsDeps } from "./models.ts";

/** All that a gateway with no provider loads of the models' code. */
export class LazyModels implements ModelStages {
  readonly #deps: () => ModelsDeps;
  /** So that `close` can wait for a load without starting one. */
  #loading: Promise<Models> | undefined;
  #models: Models | undefined;

  constructor(deps: () => ModelsDeps) {
    this.#deps = deps;
  }

  /** Loads it ahead of the first call, if the configuration has come to hold a provider. */
  async prepare(changedKeys?: readonly string[]): Promise<void> {
    const { replica } = this.#deps();
    const prefix = documentKey("connection", "");
    const keys = changedKeys ?? Array.from(replica.entries(prefix), ([key]) => key);
    const isProvider = (key: string): unknown =>
      key.startsWith(prefix) && (replica.get(key)?.value as ConnectionDocument | undefined)?.provider;
    // A failure is told to each call that needs it.
    if (keys.some(isProvider)) await this.#load().catch(() => {});
  }

  serveApi(context: RequestContext): Outcome | Promise<Outcome> {
    return this.#run("serveApi", context);
  }

  meter(context: RequestContext): Outcome | Promise<Outcome> {
    return this.#run("meter", context);
  }

  async close(): Promise<void> {
    await this.#loading?.then(
      ({ close }) => close(),
      () => {},
    );
  }

  #run(stage: keyof ModelStages, context: RequestContext): Outcome | Promise<Outcome> {
    if (this.#models) return this.#models[stage](context);
    return this.#load().then((models) => (context.finished ? undefined : models[stage](context)));
  }

  readonly #load = onFirstUse(() => {
    this.#loading = import("./models.ts").then(async ({ openModels }) => {
      this.#models = await openModels(this.#deps());
      return this.#models;
    });
    return this.#loading;
  });
}
