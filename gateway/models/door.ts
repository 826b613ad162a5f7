import type { Readable } from "node:stream";
import { type ConnectionDocument, documentKey } from "../../proto/documents.ts";
import { failureOf } from "../../proto/failure.ts";
import type { RawHeaders } from "../http/headers.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Decision } from "../policy/decision.ts";
import type { Sender } from "../policy/sender.ts";
import type { Models, ModelsParts } from "./models.ts";

/** A request to the one API over all providers, from a caller or from the models module. */
export interface ModelsVisit {
  readonly exchange: Exchange;
  readonly sender: Sender;
  readonly path: string;
  /** With no pcx token among them. */
  readonly headers: RawHeaders;
  readonly body: Buffer | Readable | null;
  /** Has the last word on each provider that is asked. */
  readonly narrow?: (decision: Decision) => Decision;
}

/** All that a gateway with no provider loads of the models' code. */
export class ModelsDoor {
  readonly #parts: () => ModelsParts;
  #loading: Promise<Models> | undefined;
  #models: Models | undefined;

  constructor(parts: () => ModelsParts) {
    this.#parts = parts;
  }

  /** Loads it ahead of the first call, if the configuration has come to hold a provider. */
  async prepare(changedKeys?: readonly string[]): Promise<void> {
    const { replica } = this.#parts();
    const prefix = documentKey("connection", "");
    const keys = changedKeys ?? Array.from(replica.entries(prefix), ([key]) => key);
    const isProvider = (key: string): unknown =>
      key.startsWith(prefix) && (replica.get(key)?.value as ConnectionDocument | undefined)?.provider;
    // A failure is told to each call that needs it.
    if (keys.some(isProvider)) await this.#load().catch(() => {});
  }

  enter(exchange: Exchange, use: (models: Models) => void): void {
    if (!this.#models) {
      this.#load().then(
        () => exchange.finished || this.enter(exchange, use),
        (error) => exchange.fail(failureOf(error)),
      );
      return;
    }
    try {
      use(this.#models);
    } catch (error) {
      exchange.fail(failureOf(error));
    }
  }

  serve(visit: ModelsVisit): void {
    this.enter(visit.exchange, (models) => models.unified.serve(visit));
  }

  async close(): Promise<void> {
    await this.#loading?.then(({ close }) => close());
  }

  #load(): Promise<Models> {
    this.#loading ??= import("./models.ts").then(async ({ openModels }) => {
      this.#models = await openModels(this.#parts());
      return this.#models;
    });
    return this.#loading;
  }
}
