import type { Logger } from "pino";
import type { Manifest } from "../../proto/config/manifest.ts";
import { hasCode, messageOf } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import type { Store } from "../core/store/store.ts";
import type { Workflows } from "../workflows/workflows.ts";

/**
 * The workflows of the file that a host starts with, while it has no node to ask about their modules. They are tried
 * again until the modules answer or a newer file comes.
 */
export class DeferredWorkflows {
  readonly #workflows: Workflows;
  readonly #store: Store;
  readonly #log: Logger;
  #timer: NodeJS.Timeout | undefined;

  constructor(workflows: Workflows, store: Store, log: Logger) {
    this.#workflows = workflows;
    this.#store = store;
    this.#log = log;
  }

  apply(manifest: Manifest, author: string): void {
    const timer = setTimeout(async () => {
      try {
        const { edit } = await this.#workflows.prepare(manifest, author);
        // Asked within the change, since a newer file's may be ahead of it in line.
        await this.#store.change(
          { author, reason: "apply" },
          (transaction) => this.#timer === timer && edit(transaction),
        );
      } catch (error) {
        if (!hasCode(error, "unavailable"))
          this.#log.error(`the file's workflows are not in force: ${messageOf(error)}`);
        else if (this.#timer === timer) this.apply(manifest, author);
      }
    }, SECOND).unref();
    this.#timer = timer;
  }

  cancel(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}
