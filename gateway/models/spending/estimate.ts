/** For a call that the provider may bill but never counted. The guesses lean high, because budgets rest on them. */

import { totalOf } from "../../../proto/models/usage.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Asked } from "../asked.ts";
import type { Reading } from "../wire/dialects.ts";
import type { Count } from "../wire/usage.ts";

/** English has about four. Digits, code and other scripts come near two. */
const BYTES_A_TOKEN = 2;
const MOST_BYTES_A_TOKEN = 4;
const TOKENS_AN_ATTACHMENT = 5000;
const PDF_BYTES_A_TOKEN = 10;
const TOKENS_A_REFERENCE = 100_000;
const TOKENS_A_SEARCH = 20_000;
/** No prompt is longer, so this is the guess for a stored conversation. */
const CONTEXT_WINDOW = 1_000_000;
/** Reasoning is billed and not shown. */
const UNSEEN_TOKENS_A_SECOND = 250;
/** A provider finishes an unstreamed answer though no one waits for it. This is the guess when it has no limit. */
const UNSTREAMED_TOKENS = 4096;
const MAX_CHOICES = 128;
const MAX_HANDOVER_MODELS = 10;

const ATTACHMENT = /(?:;base64,|"(?:file_)?data": ?")([A-Za-z0-9+/]{1000}[^"]*)/g;
const PDF_IN_BASE64 = "JVBER";

export interface UncountedCall {
  readonly body: Buffer;
  readonly asked: Asked;
  readonly reading: Reading;
  /** For how long the model may have worked without showing it. */
  readonly unseenMs: number;
  /** The provider's count of the input, if it gave one when asked. */
  readonly inputTokens?: number | undefined;
}

function inputTokensOf(body: Buffer, { continues, references }: Asked): number {
  let tokens = body.length / BYTES_A_TOKEN + references * TOKENS_A_REFERENCE;
  for (const [, data = ""] of body.toString("latin1").matchAll(ATTACHMENT)) {
    const bySize = data.startsWith(PDF_IN_BASE64) ? data.length / PDF_BYTES_A_TOKEN : 0;
    tokens += Math.max(bySize, TOKENS_AN_ATTACHMENT) - data.length / BYTES_A_TOKEN;
  }
  return continues ? CONTEXT_WINDOW : Math.min(Math.ceil(tokens), CONTEXT_WINDOW);
}

function outputTokensOf({ asked, reading, unseenMs }: UncountedCall): number {
  const choices = Math.min(asked.choices, MAX_CHOICES);
  const whole = Number.isFinite(asked.maxOutput) ? asked.maxOutput : UNSTREAMED_TOKENS;
  const least = asked.streamed || reading.generated > 0 ? 0 : whole;
  const unseen = Math.max((unseenMs / SECOND) * UNSEEN_TOKENS_A_SECOND, least);
  const guess = Math.ceil(reading.generated / BYTES_A_TOKEN + unseen * choices);
  // A provider may ignore the limit, so what was seen counts whatever it says.
  const seen = Math.max(reading.tokens?.outputTokens ?? 0, Math.floor(reading.generated / MOST_BYTES_A_TOKEN));
  return Math.max(seen, Math.min(guess, asked.maxOutput * choices));
}

export function estimateRuns(call: UncountedCall): Count[] {
  const { body, asked, reading } = call;
  const known = reading.tokens ?? {
    inputTokens: call.inputTokens ?? inputTokensOf(body, asked),
    cachedTokens: 0,
    cacheWriteTokens: 0,
    outputTokens: 0,
  };
  const outputTokens = outputTokensOf(call);
  const own: Count = {
    ...known,
    inputTokens: known.inputTokens + (reading.toolUses.web_search ?? 0) * TOKENS_A_SEARCH,
    ...(asked.audioInput && !reading.tokens && { audioInputTokens: known.inputTokens }),
    outputTokens,
    audioOutputTokens: asked.audioOutput ? outputTokens : 0,
  };
  if (reading.handovers === 0) return [own];
  // At each handover, another of the models read the whole conversation. Which of them is not known.
  const others = [...asked.toolModels, ...asked.models.slice(1)].slice(0, MAX_HANDOVER_MODELS);
  const each = { inputTokens: totalOf(own) * reading.handovers, cachedTokens: 0, cacheWriteTokens: 0, outputTokens };
  return [{ ...own, model: asked.models[0] }, ...others.map((model) => ({ ...each, model }))];
}
