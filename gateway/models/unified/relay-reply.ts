/** Replies of the Messages and Responses APIs. They go on as they came, but for their stamps and a cloud's framing. */
import { encodeJson } from "../../../mesh/format.ts";
import { stringifyJson } from "../../../proto/json.ts";
import type { Rendering } from "../metered-reply.ts";
import type { ReplyStamper } from "../state/reply-stamper.ts";
import { awsChunk, awsErrorEvent } from "../wire/aws-events.ts";
import { DIALECTS } from "../wire/dialects.ts";
import { eventText, joined, type Output, type ServerEvent } from "../wire/events.ts";
import { type Fields, textOf } from "../wire/json.ts";
import type { ProviderProblem } from "../wire/problems.ts";

/** An error often follows these at once, and until they are sent a fallback can still answer. */
const OPENING = /^(message_start|response\.(created|queued|in_progress))$/;
const MAX_HELD_EVENTS = 3;
/** Another model would find the same fault in the request, and the caller knows these by the provider's own event. */
const REQUEST_AT_FAULT = /^(invalid_request_error|validationException|context_length_exceeded|invalid_prompt)$/;

export interface RelayTerms {
  readonly api: "messages" | "responses";
  readonly streamed: boolean;
  /** The caller is one of Bedrock's SDKs. */
  readonly toAws: boolean;
  readonly stamper: ReplyStamper;
}

export class RelayRendering implements Rendering {
  readonly verbatim = false;
  readonly streamed: boolean;
  readonly errorEvent: Rendering["errorEvent"];
  readonly #toAws: boolean;
  readonly #stamper: ReplyStamper;
  /** Undefined once there has been output. */
  #heldBack: Output[] | undefined = [];

  constructor({ api, streamed, toAws, stamper }: RelayTerms) {
    this.streamed = streamed;
    this.errorEvent = toAws ? awsErrorEvent : DIALECTS[api].errorEvent;
    this.#toAws = toAws;
    this.#stamper = stamper;
  }

  event(event: ServerEvent, data: Fields | undefined): Output {
    if (!this.streamed) throw new Error("it is a stream, and none was asked for");
    const isKeepAlive = !data || data.type === "ping";
    if (isKeepAlive && (this.#heldBack || this.#toAws)) return "";
    const output = data ? this.#written(event, data) : event.isBinary ? "" : event.raw;
    if (!this.#heldBack) return output;
    if (!OPENING.test(textOf(data?.type)) || this.#heldBack.length === MAX_HELD_EVENTS)
      return joined(this.ending(), output);
    this.#heldBack.push(output);
    return "";
  }

  problem({ kind, message, error }: ProviderProblem, event: ServerEvent, data: Fields): Output {
    const isAtFault =
      kind === "provider_error" && [error.type, error.code].some((each) => REQUEST_AT_FAULT.test(textOf(each)));
    if (this.#heldBack && !(isAtFault && this.streamed)) return "";
    return joined(this.ending(), this.#toAws ? awsErrorEvent(kind, message) : this.#written(event, data));
  }

  /** Whatever is still held back. */
  ending(): Output {
    const held = this.#heldBack ?? [];
    this.#heldBack = undefined;
    return held.reduce(joined, "");
  }

  whole(bytes: Buffer, data: Fields): Buffer {
    if (this.streamed) throw new Error("it is not the stream that was asked for");
    return this.#stamper.stamp(data) ? encodeJson(data) : bytes;
  }

  #written(event: ServerEvent, data: Fields): Output {
    const isChanged = this.#stamper.stamp(data);
    if (this.#toAws) return awsChunk(isChanged ? stringifyJson(data) : (event.data as string));
    if (event.isBinary) return eventText(data, textOf(data.type));
    return isChanged ? eventText(data, event.name) : event.raw;
  }
}

/** Bedrock's name for a count of tokens differs from Anthropic's. */
export function countRendering(toAws: boolean): Rendering {
  const [own, other] = toAws ? ["inputTokens", "input_tokens"] : ["input_tokens", "inputTokens"];
  return {
    verbatim: false,
    streamed: false,
    event() {
      throw new Error("it is a stream, and none was asked for");
    },
    ending: () => "",
    whole: (bytes, { [other]: count, ...rest }) =>
      count === undefined ? bytes : encodeJson({ [own]: count, ...rest }),
    errorEvent: () => "",
  };
}
