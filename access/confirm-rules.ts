import type { ConfirmRule } from "../proto/config/connection.ts";
import { parsePathRule } from "../proto/config/rule-syntax.ts";
import { coversMethod, decodeFully, segmentsOf } from "./path-rules.ts";
import { matchesName, matchesSequence } from "./wildcards.ts";

/** Most paths are like this, and can be read in only one way. */
const PLAIN_PATH = /^\/[\w/-]*$/;

/** The rule by which a request or a call waits for a person. */
export interface Confirm {
  readonly rule: string;
  readonly approvers?: string[] | undefined;
}

interface CompiledRule {
  readonly confirm: Confirm;
  readonly method: string;
  readonly segments: readonly string[];
  /** The place of its list among those that were given. */
  readonly list: number;
}

/** Of the rules that match, a narrow one with approvers must not lose them to a wide one before it. */
export function decidingRule(matching: readonly Confirm[]): Confirm | undefined {
  return matching.find(({ approvers }) => approvers) ?? matching[0];
}

/**
 * A `confirm` list. In `allow`, a path that is spelled oddly matches nothing and is refused. Here it would be sent with
 * nobody asked, so a rule matches every path that some server would read as its own.
 */
export class ConfirmRules {
  readonly #rules: readonly CompiledRule[];

  /** The connection's list comes first. Undefined if there are no rules. */
  static of(...lists: readonly (readonly ConfirmRule[] | undefined)[]): ConfirmRules | undefined {
    const rules = lists.flatMap((written = [], list) => written.flatMap((rule) => compile(rule, list) ?? []));
    return rules.length > 0 ? new ConfirmRules(rules) : undefined;
  }

  private constructor(rules: readonly CompiledRule[]) {
    this.#rules = rules;
  }

  /**
   * The deciding rule for each way in which an upstream could read the request, each once. If the kind has approvers,
   * a rule that names none has those, and a sender's rule must not replace them on the connection's.
   */
  match(methods: readonly string[], path: string, kindHasApprovers = false): Confirm[] {
    const candidates = this.#rules.filter((rule) => methods.some((method) => coversMethod(rule.method, method)));
    const found = (candidates.length > 0 ? readingsOf(path) : []).flatMap((segments) => {
      const atPath = candidates.filter((rule) => matchesPath(rule, segments));
      return methods.flatMap((method) => {
        const matching = atPath.filter((rule) => coversMethod(rule.method, method));
        const eligible = kindHasApprovers ? matching.filter(({ list }) => list === matching[0]?.list) : matching;
        return decidingRule(eligible.map(({ confirm }) => confirm)) ?? [];
      });
    });
    return [...new Set(found)];
  }

  /** Whether a rule has this path, with whatever method. */
  hasPath(path: string): boolean {
    return readingsOf(path).some((segments) => this.#rules.some((rule) => matchesPath(rule, segments)));
  }
}

function compile(written: ConfirmRule, list: number): CompiledRule | undefined {
  const confirm = typeof written === "string" ? { rule: written } : written;
  const rule = parsePathRule(confirm.rule);
  return rule && { confirm, list, method: rule.method, segments: lenient(rule.path.split("/").map(decodeFully)) };
}

function matchesPath(rule: CompiledRule, segments: readonly string[]): boolean {
  return matchesSequence(rule.segments, segments, "**", matchesName);
}

function readingsOf(path: string): string[][] {
  if (PLAIN_PATH.test(path)) return [path.toLowerCase().split("/").filter(Boolean)];
  const literal = segmentsOf(path).flatMap((segment) => (segment === "" ? [] : folded(segment)));
  const splitFirst = lenient(path.split("/").map(decodeFully));
  const decodedFirst = lenient((decodeFully(path).split(/[\0?#]/, 1)[0] as string).split(/[/\\]/));
  // Rails and others read `/refunds.json` as `/refunds`.
  const withoutFormat = (segments: string[]): string[] =>
    segments.map((segment, at) => (at === segments.length - 1 ? segment.replace(/(?<=.)\.[^.]*$/s, "") : segment));
  return [literal, splitFirst, decodedFirst].flatMap((segments) => [segments, withoutFormat(segments)]);
}

/** Without letter case, `;parameters`, outer blanks, final dots, or the steps that this leaves empty. */
function lenient(segments: readonly string[]): string[] {
  return segments.flatMap((segment) => {
    const name = (segment.split(";", 1)[0] as string).trim();
    let end = name.length;
    while (name[end - 1] === ".") end--;
    return end === 0 ? [] : folded(name.slice(0, end));
  });
}

/** By way of upper case, where some servers compare, and where a dotless i is an I. */
function folded(text: string): string {
  return text.toUpperCase().toLowerCase();
}
