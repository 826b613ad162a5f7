/** The part of OpenAI's chat request that Anthropic can honour. Every other key is refused. */
import { z } from "zod";
import { PcxError } from "../../../proto/failure.ts";
import { isJsonNumber } from "../../../proto/json.ts";

export function refusal(why: string): PcxError {
  return new PcxError("invalid", `anthropic cannot take this request: ${why}`);
}

const Anything = z.record(z.string(), z.unknown());
/** Some languages write 0.7 as 0.69999999999999996. */
const Double = z.preprocess((value) => (isJsonNumber(value) ? Number(value) : value), z.number());
const Stop = z.string().regex(/\S/, "must hold more than white space");
const named = { name: z.string().nullish() };
const cached = { cache_control: Anything.optional() };

const TextPart = z.strictObject({ type: z.literal("text"), text: z.string(), ...cached });
const ImagePart = z.strictObject({
  type: z.literal("image_url"),
  image_url: z.strictObject({ url: z.string(), detail: z.string().nullish() }),
  ...cached,
});
const FilePart = z.strictObject({
  type: z.literal("file"),
  file: z.strictObject({ file_data: z.string(), filename: z.string().optional() }),
  ...cached,
});
const Part = z.discriminatedUnion("type", [TextPart, ImagePart, FilePart]);
export type Part = z.infer<typeof Part>;

const Text = z.union([z.string(), z.array(TextPart)]);
const Content = z.union([z.string(), z.array(Part)]);

/** Loose, since clients send back what their SDK added to a reply. */
const AssistantMessage = z.looseObject({
  role: z.literal("assistant"),
  content: Text.nullish(),
  refusal: z.string().nullish(),
  tool_calls: z
    .array(z.looseObject({ id: z.string(), function: z.looseObject({ name: z.string(), arguments: z.string() }) }))
    .nullish(),
  thinking_blocks: z.array(Anything).nullish(),
  audio: z.null("is not supported").optional(),
  function_call: z.null("is not supported; use tool_calls").optional(),
});
export type AssistantMessage = z.infer<typeof AssistantMessage>;

const Message = z.discriminatedUnion("role", [
  z.strictObject({ role: z.enum(["system", "developer"]), content: Text, ...named }),
  z.strictObject({ role: z.literal("user"), content: Content, ...named }),
  z.strictObject({ role: z.literal("tool"), tool_call_id: z.string(), content: Content, ...named }),
  AssistantMessage,
]);

const Tool = z.strictObject({
  type: z.literal("function"),
  function: z.strictObject({
    name: z.string(),
    description: z.string().optional(),
    parameters: Anything.optional(),
    strict: z.boolean().nullish(),
  }),
  ...cached,
});

const ToolChoice = z.union([
  z.enum(["auto", "none", "required"]),
  z.strictObject({ type: z.literal("function"), function: z.strictObject({ name: z.string() }) }),
]);

const ResponseFormat = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("text") }),
  z.strictObject({
    type: z.literal("json_schema"),
    json_schema: z.looseObject({ schema: Anything, description: z.string().optional() }),
  }),
]);

export const AnthropicChat = z
  .strictObject({
    stream: z.boolean(),
    stream_options: Anything,
    max_tokens: z.int(),
    max_completion_tokens: z.int(),
    temperature: Double,
    top_p: Double,
    stop: z.union([Stop, z.array(Stop)]),
    user: z.string(),
    tools: z.array(Tool),
    tool_choice: ToolChoice,
    parallel_tool_calls: z.boolean(),
    response_format: ResponseFormat,
    reasoning_effort: z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"]),
    // Anthropic's own.
    top_k: z.number(),
    thinking: Anything,
    cache_control: Anything,
  })
  .partial()
  .extend({ model: z.string(), messages: z.array(Message) });
export type AnthropicChat = z.infer<typeof AnthropicChat>;
