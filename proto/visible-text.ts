/** Controls, and what has no glyph. One selector after an emoji only chooses its style. */
const INVISIBLE =
  /(?!(?<=\p{Emoji})[\ufe0e\ufe0f])[\p{Cf}\p{Default_Ignorable_Code_Point}\u2028\u2029]|[^\P{Cc}\t\n\r]|\r(?!\n|$)/gu;

/** Spells out characters that hide or reorder text, so that what a person reads is what they approve. */
export function escapeInvisible(text: string): string {
  return text.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}
