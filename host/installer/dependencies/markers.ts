/** A requirement's condition, such as `sys_platform == 'win32' and python_version < '3.12'`. */
import { quoted } from "./lock-file.ts";

export type Marker = (environment: Readonly<Record<string, string>>) => boolean;
type Operand = (environment: Readonly<Record<string, string>>) => string;

export const MAX_MARKER_CHARACTERS = 4000;
const TOKEN = /'[^']*'|"[^"]*"|[=!<>~]+|not in\b|\w+|\S/g;
const VARIABLE =
  /^(os_name|sys_platform|extra|python_(full_)?version|implementation_(name|version)|platform_(machine|python_implementation|release|system|version))$/;

const COMPARISONS: Readonly<Record<string, (left: string, right: string) => boolean>> = {
  "===": (left, right) => left === right,
  "==": (left, right) => matches(left, right),
  "!=": (left, right) => !matches(left, right),
  "<": (left, right) => compareVersions(left, right) < 0,
  "<=": (left, right) => compareVersions(left, right) <= 0,
  ">": (left, right) => compareVersions(left, right) > 0,
  ">=": (left, right) => compareVersions(left, right) >= 0,
  "~=": (left, right) => compareVersions(left, right) >= 0 && matches(left, right.replace(/\d+$/, "*")),
  in: (left, right) => right.includes(left),
  "not in": (left, right) => !right.includes(left),
};

export function parseMarker(text: string): Marker {
  const unreadable = new Error(`the marker ${quoted(text.trim())} cannot be read; lock the package again`);
  if (text.length > MAX_MARKER_CHARACTERS) throw unreadable;
  const tokens: string[] = text.match(TOKEN) ?? [];
  const takes = (token: string): boolean => tokens[0] === token && Boolean(tokens.shift());

  function joinedBy(word: string, part: () => Marker): Marker[] {
    const parts = [part()];
    while (takes(word)) parts.push(part());
    return parts;
  }
  function either(): Marker {
    const parts = joinedBy("or", both);
    return (environment) => parts.some((part) => part(environment));
  }
  function both(): Marker {
    const parts = joinedBy("and", comparison);
    return (environment) => parts.every((part) => part(environment));
  }
  function comparison(): Marker {
    if (takes("(")) {
      const inner = either();
      if (!takes(")")) throw unreadable;
      return inner;
    }
    const [left, operator = "", right] = [operand(), tokens.shift(), operand()];
    const compare = Object.hasOwn(COMPARISONS, operator) && COMPARISONS[operator];
    if (!compare) throw unreadable;
    return (environment) => compare(left(environment), right(environment));
  }
  function operand(): Operand {
    const token = tokens.shift() ?? "";
    if (/^['"].+/.test(token)) return () => token.slice(1, -1);
    if (!VARIABLE.test(token)) throw unreadable;
    return (environment) => environment[token] ?? "";
  }

  const marker = either();
  if (tokens.length > 0) throw unreadable;
  return marker;
}

/** `1.2` is `1.2.0`. */
export function isSameVersion(one: string, other: string): boolean {
  const plain = (version: string): string => version.toLowerCase().replace(/^([\d.]+?)(\.0+)+(?![\d]|\.\d)/, "$1");
  return plain(one) === plain(other);
}

function matches(value: string, wanted: string): boolean {
  if (wanted.endsWith(".*")) return `${value}.`.startsWith(wanted.slice(0, -1));
  return /^\d/.test(wanted) ? isSameVersion(value, wanted) : value === wanted;
}

/** By their numbers alone: a release candidate of a Python needs what that Python needs. */
function compareVersions(one: string, other: string): number {
  const [left = [], right = []] = [one, other].map((version) => /^[\d.]*/.exec(version)?.[0].split(".").map(Number));
  const differences = [...left, ...right].map((_, at) => (left[at] ?? 0) - (right[at] ?? 0));
  return differences.find(Boolean) ?? 0;
}
