/** For a call that the provider may bill but never counted. The guesses lean high, because budgets rest on them. */
import { SECOND } from "../../../proto/units.ts";
import type { Tokens } from "../../../proto/usage.ts";
import type { Reading } from "../wire/dialects.ts";

const BYTES_A_TOKEN = 3;
const TOKENS_AN_ATTACHMENT = 1600;
/** For a model that was at work with nothing to show for it. */
const UNSEEN_TOKENS_A_SECOND = 100;
const ATTACHMENT = /(?:;base64,|"data": ?")[A-Za-z0-9+/]{1000}[^"]*/g;

function inputTokensOf(request: Buffer): number {
  let bytes = request.length;
  for (const [attachment] of request.toString("latin1").matchAll(ATTACHMENT))
    bytes += TOKENS_AN_ATTACHMENT * BYTES_A_TOKEN - attachment.length;
  return Math.ceil(bytes / BYTES_A_TOKEN);
}

export function estimateTokens(request: Buffer, reading: Reading, elapsedMs: number, maxOutput: number): Tokens {
  const { tokens, generated } = reading;
  const output = generated > 0 ? generated / BYTES_A_TOKEN : (elapsedMs / SECOND) * UNSEEN_TOKENS_A_SECOND;
  return {
    ...(tokens ?? { inputTokens: inputTokensOf(request), cachedTokens: 0, cacheWriteTokens: 0 }),
    outputTokens: Math.max(tokens?.outputTokens ?? 0, Math.min(Math.ceil(output), maxOutput)),
  };
}
