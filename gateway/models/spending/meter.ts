import { totalOf } from "../../../proto/models/usage.ts";
import type { TrafficRecord } from "../../../proto/telemetry/traffic.ts";
import type { ProviderTerms } from "../../policy/connection.ts";
import type { Asked } from "../asked.ts";
import { newReading } from "../wire/dialects.ts";
import { type Bill, billOf, emptyBill } from "./bill.ts";
import type { Account } from "./budgets.ts";
import { estimateRuns } from "./estimate.ts";
import type { UsageRecorder } from "./usage-recorder.ts";

/** A call's place among its alias's models. */
export interface FallbackPosition {
  readonly alias: string | undefined;
  readonly tried: readonly string[];
  /** Whether another model will be asked, now that this one has failed. */
  isPassedOn(): boolean;
}

export interface MeteredCall {
  readonly record: TrafficRecord;
  readonly provider: ProviderTerms;
  readonly asked: Asked;
  /** Decoded. Undefined at an endpoint whose replies pcx cannot count. */
  readonly body: Buffer | undefined;
  readonly accounts: readonly Account[];
  readonly turn?: FallbackPosition | undefined;
  /** Asks the provider how many tokens the request has. Undefined if it does not say. */
  readonly countInput?: (() => Promise<number | undefined>) | undefined;
}

/** Turns what is read of one reply into the call's one usage record. */
export class Meter {
  readonly reading = newReading();
  /** The status of the provider's reply. */
  status: number | undefined;
  readonly #recorder: UsageRecorder;
  readonly #call: MeteredCall;
  readonly #startedAt = performance.now();
  #firstTokenMs: number | undefined;
  #closed = false;

  constructor(recorder: UsageRecorder, call: MeteredCall) {
    this.#recorder = recorder;
    this.#call = call;
  }

  noteOutput(): void {
    this.#firstTokenMs ??= this.#elapsedMs();
  }

  bill(elapsedMs = this.#elapsedMs(), inputTokens?: number): Bill {
    const { provider, asked, body, record } = this.#call;
    const { reading } = this;
    const status = this.status ?? (body || record.headersMs === undefined ? 200 : record.status);
    const turnedAway = status >= 300 || (reading.problem && !reading.tokens && reading.generated === 0);
    const neverSent = record.requestBytes === 0 && record.headersMs === undefined;
    if (neverSent || turnedAway) return emptyBill(asked, 0);
    if (!body) return emptyBill(asked, null);
    if (reading.counted && reading.tokens)
      return billOf(provider.prices, asked, reading, reading.runs ?? [reading.tokens]);
    // A model may have been reasoning unseen at any time, unless its answer is known to have ended.
    const unseenMs = reading.stage === "open" ? elapsedMs : (this.#firstTokenMs ?? elapsedMs);
    return billOf(provider.prices, asked, reading, estimateRuns({ body, asked, reading, unseenMs, inputTokens }));
  }

  /** At the reply's last event, since a client may make its next call on seeing that; or else as the request ends. */
  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    const { countInput } = this.#call;
    const totalMs = this.#elapsedMs();
    const bill = this.bill(totalMs);
    if (!countInput || !bill.estimated || this.reading.tokens) this.#record(bill, totalMs);
    else {
      const counting = countInput().catch(() => undefined);
      this.#recorder.waitFor(counting.then((input) => this.#record(this.bill(totalMs, input), totalMs)));
    }
  }

  #record({ model, tokens, estimated, cost, unpriced, parts }: Bill, totalMs: number): void {
    const { record, provider, asked, accounts, turn } = this.#call;
    const { requestId, workspace, caller, sender, workflow, run, step, connection = "", status, code } = record;
    const error = this.reading.problem?.kind ?? code ?? (status >= 400 ? "provider_error" : undefined);
    // The call's record is that of the model that answers, unless this one may have cost something too.
    if (error && totalOf(tokens) === 0 && turn?.isPassedOn()) return;
    const recorder = this.#recorder;
    recorder.record(
      {
        requestId,
        at: new Date().toISOString(),
        meter: recorder.meter,
        serial: recorder.nextSerial(),
        workspace,
        caller,
        sender,
        workflow,
        run,
        step,
        connection,
        provider: provider.name,
        model,
        alias: turn?.alias,
        tried: turn?.tried.length ? turn.tried : undefined,
        streamed: asked.streamed,
        outcome: error === "cancelled" ? "abandoned" : error ? "failed" : "succeeded",
        status,
        error,
        ...tokens,
        estimated,
        cost,
        unpriced,
        parts,
        firstTokenMs: this.#firstTokenMs,
        totalMs,
      },
      accounts,
    );
  }

  #elapsedMs(): number {
    return Math.round((performance.now() - this.#startedAt) * 100) / 100;
  }
}
