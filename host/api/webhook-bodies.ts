import type { Readable } from "node:stream";
import { PcxError } from "../../proto/failure.ts";
import { MiB } from "../../proto/units.ts";

export const MAX_WEBHOOK_BYTES = 4 * MiB;
export const MAX_HELD_BYTES = 256 * MiB;

/** A signature can be checked only once its body is whole, so anyone can make a host hold one. This bounds them all. */
export class WebhookBodies {
  #heldBytes = 0;

  async read(body: Readable): Promise<Buffer> {
    const chunks: Buffer[] = [];
    let bytes = 0;
    try {
      for await (const chunk of body.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
        chunks.push(chunk);
        bytes += chunk.length;
        this.#heldBytes += chunk.length;
        if (bytes > MAX_WEBHOOK_BYTES)
          throw new PcxError("too_large", `a webhook's body may be up to ${MAX_WEBHOOK_BYTES / MiB} MB; send less`);
        if (this.#heldBytes > MAX_HELD_BYTES)
          throw new PcxError("overloaded", `this host is reading ${MAX_HELD_BYTES / MiB} MB of webhooks; try again`);
      }
      return Buffer.concat(chunks);
    } catch (error) {
      throw error instanceof PcxError
        ? error
        : new PcxError("invalid", "the webhook's body was cut short; send it again");
    } finally {
      this.#heldBytes -= bytes;
      // A sender who could not finish would never read the refusal.
      body.resume();
    }
  }
}
