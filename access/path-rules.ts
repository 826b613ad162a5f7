import { unescape as percentDecode } from "node:querystring";
import { parsePathRule } from "../proto/config/rule-syntax.ts";
import { matchesName, matchesSequence } from "./wildcards.ts";

const MAX_ENCODING_LAYERS = 4;

/** Spellings of `.`, `/` and `\` that some servers decode: overlong UTF-8 and `%u` escapes. */
const OVERLONG = /(?:%c0|%e0%80|%f0%80%80)%[a2]([ef])/gi;
const OVERLONG_BACKSLASH = /%c1%9c/gi;
const UNICODE_ESCAPE = /%u([\da-f]{4})/gi;
/** Servers drop `;parameters`, white space and whatever follows a NUL before they look at a step. */
const PARENT_STEP = /(?:^|[/\\])\.\.\s*(?:$|[/\\;\0?#])/;

/** Whether any server could read a step of this path as `..`. */
export function climbs(path: string): boolean {
  if (!/\.\.|%|[^\x21-\x7e]/.test(path)) return false;
  let text = path;
  for (let layer = 0; layer <= MAX_ENCODING_LAYERS; layer++) {
    if (PARENT_STEP.test(text)) return true;
    const decoded = decodeLayer(text);
    if (decoded === text) return false;
    text = decoded;
  }
  // No honest path is encoded this many times over.
  return true;
}

/** As the most eager server would. */
export function decodeFully(path: string): string {
  let text = path;
  for (let layer = 0; layer < MAX_ENCODING_LAYERS && /[^!-$&-~]/.test(text); layer++) text = decodeLayer(text);
  return text;
}

export function coversMethod(ofRule: string, method: string): boolean {
  return ofRule === method || ofRule === "*" || (ofRule === "GET" && method === "HEAD");
}

function decodeLayer(text: string): string {
  const plain = text
    .replace(OVERLONG, (_, last: string) => (last.toLowerCase() === "e" ? "." : "/"))
    .replace(OVERLONG_BACKSLASH, "\\")
    .replace(UNICODE_ESCAPE, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
  return percentDecode(plain)
    .normalize("NFKC")
    .replace(/[\t\r\n]/g, "");
}

/** A path below a connection's URL, split at each literal `/` and then decoded. */
export function segmentsOf(path: string): string[] {
  const segments = path.slice(1).split("/");
  if (!path.includes("%") && !path.includes("\\")) return segments;
  // Many servers read a bare backslash as a slash, so such a segment may be several: it is left as one that only `**` matches.
  return segments.map((segment) => (segment.includes("\\") ? "." : percentDecode(segment)));
}

function matchesSegment(pattern: string, segment: string): boolean {
  // A server would collapse these, and so reach a shorter path than the rule names.
  if (segment === "" || segment === "." || segment[0] === ";" || segment.startsWith(".;")) return pattern === segment;
  return matchesName(pattern, segment);
}

interface CompiledRule {
  readonly text: string;
  readonly method: string;
  readonly segments: readonly string[];
}

/** An `allow` list. */
export class PathRules {
  readonly #rules: readonly CompiledRule[];

  constructor(texts: readonly string[]) {
    this.#rules = texts.flatMap((text) => {
      const rule = parsePathRule(text);
      return rule ? [{ text, method: rule.method, segments: segmentsOf(rule.path) }] : [];
    });
  }

  /** The first rule that allows the request. */
  match(method: string, segments: readonly string[]): string | undefined {
    return this.#rules.find(
      (rule) => coversMethod(rule.method, method) && matchesSequence(rule.segments, segments, "**", matchesSegment),
    )?.text;
  }
}
