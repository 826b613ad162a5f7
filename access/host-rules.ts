import { type HostRule, parseHostRule } from "../proto/config/rule-syntax.ts";
import { matchesName, matchesSequence } from "./wildcards.ts";

interface CompiledRule extends HostRule {
  readonly text: string;
  readonly labels: readonly string[];
}

/** A `hosts` or `denyHosts` list. */
export class HostRules {
  readonly #rules: readonly CompiledRule[];
  readonly #unnamedPort: "web" | "any";

  /** `unnamedPort` is what a pattern with no port covers: 80 and 443, or every port. */
  constructor(texts: readonly string[], unnamedPort: "web" | "any") {
    this.#unnamedPort = unnamedPort;
    this.#rules = texts.flatMap((text) => {
      const rule = parseHostRule(text);
      return rule ? [{ ...rule, text, labels: rule.host === "*" ? ["**"] : rule.host.split(".") }] : [];
    });
  }

  /** The first pattern that covers a host, given as `URL` gives it and without a final dot. */
  match(host: string, port: number): string | undefined {
    const labels = host.split(".");
    return this.#rules.find(
      (rule) => this.#coversPort(rule, port) && matchesSequence(rule.labels, labels, "**", matchesName),
    )?.text;
  }

  #coversPort(rule: HostRule, port: number): boolean {
    if (rule.port === undefined) return this.#unnamedPort === "any" || port === 80 || port === 443;
    return rule.port === "*" || rule.port === port;
  }
}
