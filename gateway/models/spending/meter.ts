import { MAX_MODEL_NAME_LENGTH } from "../../../proto/models.ts";
import type { TrafficRecord } from "../../../proto/traffic.ts";
import { type Tokens, totalOf } from "../../../proto/usage.ts";
import type { ProviderTerms } from "../../policy/connection.ts";
import type { Asked } from "../asked.ts";
import { newReading } from "../wire/dialects.ts";
import type { Account } from "./budgets.ts";
import { estimateTokens } from "./estimate.ts";
import { costOf, priceOf } from "./prices.ts";
import type { UsageBook } from "./usage-book.ts";

const NO_TOKENS: Tokens = { inputTokens: 0, cachedTokens: 0, cacheWriteTokens: 0, outputTokens: 0 };

/** A call's place among its alias's models. */
export interface Turn {
  readonly alias: string | undefined;
  readonly tried: readonly string[];
  /** Whether another model will be asked, now that this one has failed. */
  isPassedOn(): boolean;
}

export interface MeteredCall {
  readonly record: TrafficRecord;
  readonly provider: ProviderTerms;
  readonly asked: Asked;
  readonly body: Buffer;
  readonly accounts: readonly Account[];
  readonly turn: Turn | undefined;
}

export interface Bill {
  readonly tokens: Tokens;
  readonly estimated: boolean;
  readonly cost: number | null;
}

/** Turns what is read of one reply into the call's one usage record. */
export class Meter {
  readonly reading = newReading();
  /** The status of the provider's reply. */
  status: number | undefined;
  readonly #book: UsageBook;
  readonly #call: MeteredCall;
  readonly #startedAt = performance.now();
  #firstTokenMs: number | undefined;
  #closed = false;

  constructor(book: UsageBook, call: MeteredCall) {
    this.#book = book;
    this.#call = call;
  }

  noteOutput(): void {
    this.#firstTokenMs ??= this.#elapsedMs();
  }

  bill(): Bill {
    const { provider, asked, body, record } = this.#call;
    const { reading } = this;
    const turnedAway = (this.status ?? 200) >= 300 || (reading.problem && !reading.tokens && reading.generated === 0);
    if (record.requestBytes === 0 || turnedAway) return { tokens: NO_TOKENS, estimated: false, cost: 0 };
    const counted = reading.counted ? reading.tokens : undefined;
    const tokens = counted ?? estimateTokens(body, reading, this.#elapsedMs(), asked.maxOutput);
    const price = priceOf(provider.prices, this.#model());
    return { tokens, estimated: !counted, cost: reading.cost ?? (price ? costOf(price, tokens) : null) };
  }

  /** At the reply's last event, since a client may make its next call on seeing that; or else as the exchange ends. */
  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    const { record, provider, asked, accounts, turn } = this.#call;
    const { requestId, workspace, caller, sender, workflow, run, step, connection = "", status, code } = record;
    const { tokens, estimated, cost } = this.bill();
    const error = this.reading.problem?.kind ?? code;
    // The call's record is that of the model that answers, unless this one may have cost something too.
    if (error && totalOf(tokens) === 0 && turn?.isPassedOn()) return;
    const book = this.#book;
    book.enter(
      {
        requestId,
        at: new Date().toISOString(),
        meter: book.meter,
        serial: book.nextSerial(),
        workspace,
        caller,
        sender,
        workflow,
        run,
        step,
        connection,
        provider: provider.name,
        model: this.#model()
          .slice(0, MAX_MODEL_NAME_LENGTH)
          .replace(/[^ !#-[\]-~]/g, "?"),
        alias: turn?.alias,
        tried: turn?.tried.length ? turn.tried : undefined,
        streamed: asked.streamed,
        outcome: error === "cancelled" ? "abandoned" : error ? "failed" : "succeeded",
        status,
        error,
        ...tokens,
        estimated,
        cost,
        firstTokenMs: this.#firstTokenMs,
        totalMs: this.#elapsedMs(),
      },
      accounts,
    );
  }

  /** As the request named it. Of several, the one that answered. */
  #model(): string {
    const { models } = this.#call.asked;
    return models.find((model) => model === this.reading.model) ?? models[0] ?? "(unknown)";
  }

  #elapsedMs(): number {
    return Math.round((performance.now() - this.#startedAt) * 100) / 100;
  }
}
