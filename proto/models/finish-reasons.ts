/** How a model's answer ended. Only one that ended normally may be acted on. */
import { PcxError } from "../failure.ts";

/** OpenAI's words, and those that compatible servers use for them. Some servers give none. */
const NORMAL = /^(stop|tool_calls|function_call|eos|eos_token|stop_sequence|end_turn|tool_use|)$/i;
const CUT_SHORT = /^(length|model_length|max_tokens|max_output_tokens|model_context_window_exceeded)$/i;
const REFUSED = /^(content_filter|refusal|safety|guardrail_intervened)/i;
const QUOTED_LENGTH = 300;

export type FinishKind = "normal" | "cut_short" | "refused" | "unfinished";

/** A reason that is not known to be normal is not taken for it. */
export function endingOf(finishReason: string): FinishKind {
  if (CUT_SHORT.test(finishReason)) return "cut_short";
  if (REFUSED.test(finishReason)) return "refused";
  return NORMAL.test(finishReason) ? "normal" : "unfinished";
}

/** Undefined if the answer ended normally. `refusal` is the model's own reason, if it gave one. */
export function failureOfEnding(finishReason: string, refusal?: unknown): PcxError | undefined {
  switch (endingOf(finishReason)) {
    case "normal":
      return undefined;
    case "cut_short":
      return new PcxError("too_large", "the model's answer was cut short; ask for less, or raise maxTokens");
    case "refused": {
      const why = typeof refusal === "string" && refusal ? ` (${JSON.stringify(refusal.slice(0, QUOTED_LENGTH))})` : "";
      return new PcxError(
        "denied",
        `denied: the model or its provider's filter refused to answer${why}; ask in other words, or use another model`,
      );
    }
    case "unfinished":
      return new PcxError(
        "upstream_failed",
        `the model did not finish its answer (finish reason: ${finishReason.slice(0, QUOTED_LENGTH)}); ask again`,
      );
  }
}
