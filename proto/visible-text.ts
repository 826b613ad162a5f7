/** Spells out characters that hide or reorder text, so that what a person reads is what they approve. */
export function escapeInvisible(text: string): string {
  return text.replace(
    /[\p{Cf}\u2028\u2029]|[^\P{Cc}\t\n\r]|\r(?!\n|$)/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );
}
