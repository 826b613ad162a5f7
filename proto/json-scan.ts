/**
 * Finds out quickly that a valid JSON text has no number that a double would round, which is the usual case. A double
 * holds any 15 digits unless the exponent has three, so only long runs of digits and long exponents are looked at.
 */

import { isNumber } from "lossless-json";

const LONG_RUN = 16;
const LONG_EXPONENT = /[eE][-+]?\d\d\d+(?:[,\]}\s]|$)/;
const REST_OF_NUMBER = /[\d.eE+-]+"?/y;
const CHARACTERS_PER_STRING = 256;
const SPACE = 0x20;
const QUOTE = 0x22;
const PLUS = 0x2b;
const COMMA = 0x2c;
const MINUS = 0x2d;
const POINT = 0x2e;
const ZERO = 0x30;
const NINE = 0x39;
const UPPER_E = 0x45;
const BACKSLASH = 0x5c;
const LOWER_E = 0x65;

export type NeedsDigits = (digits: string) => boolean;

/** False only if `needsDigits` holds for no number of the text. Something in a string may make it true. */
export function mayRound(text: string, needsDigits: NeedsDigits): boolean {
  let from = 0;
  // Strings are stepped over for as long as that is quicker than searching them.
  for (let left = text.length / CHARACTERS_PER_STRING; left >= 1; left--) {
    const opening = text.indexOf('"', from);
    if (opening < 0) break;
    if (mayRoundBetween(text, from, opening, needsDigits)) return true;
    from = closingQuote(text, opening) + 1;
  }
  return mayRoundBetween(text, from, text.length, needsDigits);
}

function mayRoundBetween(text: string, from: number, to: number, needsDigits: NeedsDigits): boolean {
  if (to - from < "1e400".length) return false;
  if (LONG_EXPONENT.test(text.slice(from, to))) return true;
  for (let start = nextLongRun(text, from, to); start >= 0; ) {
    let end = isPlainlySafe(text, start) ? start + LONG_RUN : endOfDouble(text, start);
    // In a list of doubles the next one is long too, so searching for it would only read it twice.
    while (end >= 0) {
      start = nextInList(text, end, to);
      if (start < 0) break;
      end = endOfDouble(text, start);
    }
    if (end < 0) {
      REST_OF_NUMBER.lastIndex = start;
      const [run] = REST_OF_NUMBER.exec(text) as RegExpExecArray;
      if (isNumber(run) && needsDigits(run)) return true;
      end = start + run.length;
    }
    start = nextLongRun(text, end, to);
  }
  return false;
}

/** A run that opens a string, or a number of exactly 16 characters that is below 9e15. */
function isPlainlySafe(text: string, start: number): boolean {
  if (start > 0 && text.charCodeAt(start - 1) === QUOTE) return true;
  const after = start + LONG_RUN < text.length ? text.charCodeAt(start + LONG_RUN) : COMMA;
  return text.charCodeAt(start) < NINE && !isDigitOrPoint(after) && after !== LOWER_E && after !== UPPER_E;
}

/** Where the next number's digits begin, if a comma and a number follow. Otherwise -1. */
function nextInList(text: string, comma: number, to: number): number {
  if (comma + LONG_RUN >= to || text.charCodeAt(comma) !== COMMA) return -1;
  let at = comma + 1;
  let code = text.charCodeAt(at);
  if (code === SPACE) code = text.charCodeAt(++at);
  if (code === MINUS) code = text.charCodeAt(++at);
  return isDigitOrPoint(code) ? at : -1;
}

export function closingQuote(text: string, opening: number): number {
  for (let at = text.indexOf('"', opening + 1); ; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text.charCodeAt(at - backslashes - 1) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
  }
}

/** Reads backwards from where a run would have to reach, so it skips 15 of 16 characters in text with few digits. */
function nextLongRun(text: string, from: number, to: number): number {
  for (let start = from; start + LONG_RUN <= to; ) {
    let at = start + LONG_RUN - 1;
    while (at >= start && isDigitOrPoint(text.charCodeAt(at))) at--;
    if (at < start) return start;
    start = at + 1;
  }
  return -1;
}

function isDigitOrPoint(code: number): boolean {
  return code <= NINE && (code >= ZERO || code === POINT);
}

/** Each is exact in a double. */
const POWERS_OF_TEN = Array.from({ length: 23 }, (_, power) => Number(`1e${power}`));
/** A double prints with up to 17 digits, too many for one exact sum, so they are read as a head and a tail. */
const HEAD_DIGITS = 9;
const MAX_DIGITS = 17;

/** Where the number ends, if it is surely a double as languages print it. Otherwise -1. */
function endOfDouble(text: string, start: number): number {
  let head = 0;
  let tail = 0;
  let digits = 0;
  let point = -1;
  let at = start;
  let code = 0;
  for (; at < text.length; at++) {
    code = text.charCodeAt(at);
    if (code >= ZERO && code <= NINE) {
      if (digits < HEAD_DIGITS) head = head * 10 + (code - ZERO);
      else if (digits < MAX_DIGITS) tail = tail * 10 + (code - ZERO);
      else return -1;
      if (head > 0) digits++;
    } else if (code === POINT) point = at;
    else break;
  }
  let places = point < 0 ? 0 : at - point - 1;
  if (code === LOWER_E || code === UPPER_E) {
    const exponent = ++at;
    const sign = text.charCodeAt(at);
    if (sign === MINUS || sign === PLUS) at++;
    while (at < text.length && isDigitOrPoint(text.charCodeAt(at))) at++;
    places -= Number(text.slice(exponent, at));
  }
  const scale = POWERS_OF_TEN[places];
  if (scale === undefined) return -1;
  if (digits < LONG_RUN) return at;
  const high = head * (POWERS_OF_TEN[digits - HEAD_DIGITS] as number);
  const isDouble = places === 0 ? Number.isSafeInteger(high + tail) : isShortest(high, tail, scale);
  return isDouble ? at : -1;
}

/** Far above the error of the arithmetic below, so a case that is too close to call gives false. */
const MARGIN = 1e-6;

/**
 * Whether `(head + tail) / scale` is what its double is printed as: no decimal of this length is nearer to that double,
 * and no shorter one rounds to it. Printing the double would show the same, at several times the cost of parsing it.
 */
function isShortest(head: number, tail: number, scale: number): boolean {
  const guess = (head + tail) / scale;
  const product = guess * scale;
  // The decimal is `guess + rest / scale`. One unit of `rest` is one in the last digit.
  const rest = head - product + tail - errorOfProduct(guess, scale, product);
  const double = guess + (rest - MARGIN) / scale;
  const lastDigit = tail % 10;
  return (
    guess + (rest + MARGIN) / scale === double &&
    Math.abs(rest - (double - guess) * scale) < 0.5 - MARGIN &&
    guess + (rest - lastDigit + MARGIN) / scale < double &&
    guess + (rest - lastDigit + 10 - MARGIN) / scale > double
  );
}

/** What rounding took from `a * b`, exactly (Dekker's product). */
function errorOfProduct(a: number, b: number, product: number): number {
  const highA = highHalf(a);
  const highB = highHalf(b);
  const lowA = a - highA;
  const lowB = b - highB;
  return highA * highB - product + highA * lowB + lowA * highB + lowA * lowB;
}

function highHalf(value: number): number {
  const shifted = value * (2 ** 27 + 1);
  return shifted - (shifted - value);
}
