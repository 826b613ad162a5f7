/** Text for properties of parsers. Wholly random text would be refused at its first character. */
import fc from "fast-check";

export function textFrom(pieces: readonly string[], maxLength: number): fc.Arbitrary<string> {
  return fc.string({ unit: fc.constantFrom(...pieces), maxLength });
}

/** A sound text with a few stretches cut out, or replaced by pieces. */
export function damaged(sound: string, pieces: readonly string[]): fc.Arbitrary<string> {
  const edit = fc.tuple(fc.noBias(fc.nat(sound.length)), fc.nat(3), textFrom(pieces, 2));
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) => edits.reduce((text, [at, cut, put]) => text.slice(0, at) + put + text.slice(at + cut), sound));
}
