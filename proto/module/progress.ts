import { z } from "zod";
import { numeric } from "../fields.ts";
import { KiB } from "../units.ts";

/** Of one call. Later reports are dropped, so a caller who reads slowly cannot make a host hold more. */
export const MAX_PROGRESS_REPORTS = 10_000;
export const MAX_MESSAGE_LENGTH = 2 * KiB;

/** How far an open call has come, as MCP reports it. */
export const Progress = z.object({
  progress: numeric(z.number()),
  total: numeric(z.number()).optional(),
  message: z
    .string()
    .overwrite((message) => message.slice(0, MAX_MESSAGE_LENGTH))
    .optional(),
});
export type Progress = z.infer<typeof Progress>;
export type OnProgress = (progress: Progress) => void;

/** Sends a call's reports in order, one batch at a time. */
export class ProgressSender {
  /** Resolves once all that was added has been sent. Never rejects: a lost report must not fail the call. */
  sent: Promise<unknown> = Promise.resolve();
  readonly #send: (batch: Progress[]) => Promise<unknown>;
  readonly #waiting: Progress[] = [];
  #count = 0;

  constructor(send: (batch: Progress[]) => Promise<unknown>) {
    this.#send = send;
  }

  readonly add: OnProgress = (progress) => {
    if (++this.#count > MAX_PROGRESS_REPORTS || this.#waiting.push(progress) > 1) return;
    this.sent = this.sent.then(() => this.#send(this.#waiting.splice(0))).catch(() => {});
  };
}
