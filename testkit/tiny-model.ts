/** A Llama model of a few kilobytes, in GGUF version 3, that says " tea" until it is stopped. */

const WIDTH = 32;
const ALIGNMENT = 32;
const TYPES = { u32: 4, i32: 5, f32: 6, text: 8, list: 9 };
const TOKEN_TYPES = { normal: 1, unknown: 2, control: 3, byte: 6 };

const u32 = (value: number): Buffer => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value: number): Buffer => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const f32 = (value: number): Buffer => Buffer.from(Float32Array.of(value).buffer);
const text = (value: string): Buffer => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);
const typed = (type: keyof typeof TYPES, ...value: Buffer[]): Buffer => Buffer.concat([u32(TYPES[type]), ...value]);
const list = (type: keyof typeof TYPES, items: Buffer[]): Buffer =>
  typed("list", typed(type, u64(items.length), ...items));

const TOKENS: (readonly [string, keyof typeof TOKEN_TYPES])[] = [
  ["<unk>", "unknown"],
  ["<s>", "control"],
  ["</s>", "control"],
  ...Array.from(
    { length: 256 },
    (_, byte) => [`<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`, "byte"] as const,
  ),
  ["▁tea", "normal"],
];

const SETTINGS = {
  "general.architecture": typed("text", text("llama")),
  "llama.context_length": typed("u32", u32(2048)),
  "llama.embedding_length": typed("u32", u32(WIDTH)),
  "llama.feed_forward_length": typed("u32", u32(WIDTH)),
  "llama.block_count": typed("u32", u32(1)),
  "llama.attention.head_count": typed("u32", u32(1)),
  "llama.attention.layer_norm_rms_epsilon": typed("f32", f32(1e-5)),
  "tokenizer.ggml.model": typed("text", text("llama")),
  "tokenizer.ggml.tokens": list(
    "text",
    TOKENS.map(([token]) => text(token)),
  ),
  "tokenizer.ggml.token_type": list(
    "i32",
    TOKENS.map(([, type]) => u32(TOKEN_TYPES[type])),
  ),
};

/** Its one layer adds nothing, so the last row of `output` always wins. */
const TENSORS: (readonly [name: string, shape: number[], values: Float32Array])[] = [
  ["token_embd", [WIDTH, TOKENS.length], new Float32Array(WIDTH * TOKENS.length).fill(1)],
  ["output", [WIDTH, TOKENS.length], new Float32Array(WIDTH * TOKENS.length).fill(1, -WIDTH)],
  ...["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"].map(
    (name) => [name, [WIDTH], new Float32Array(WIDTH).fill(1)] as [string, number[], Float32Array],
  ),
  ...["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"].map(
    (name) => [`blk.0.${name}`, [WIDTH, WIDTH], new Float32Array(WIDTH * WIDTH)] as [string, number[], Float32Array],
  ),
];

export function tinyModel(): Buffer {
  const parts = [Buffer.from("GGUF"), u32(3), u64(TENSORS.length), u64(Object.keys(SETTINGS).length)];
  for (const [key, value] of Object.entries(SETTINGS)) parts.push(text(key), value);
  let offset = 0;
  for (const [name, shape, values] of TENSORS) {
    // Type 0 is 32-bit floats.
    parts.push(text(`${name}.weight`), u32(shape.length), ...shape.map(u64), u32(0), u64(offset));
    offset += values.byteLength;
  }
  const head = Buffer.concat(parts);
  const padded = Buffer.concat([head], Math.ceil(head.length / ALIGNMENT) * ALIGNMENT);
  return Buffer.concat([padded, ...TENSORS.map(([, , values]) => Buffer.from(values.buffer))]);
}
