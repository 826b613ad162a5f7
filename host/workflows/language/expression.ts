import { type CelInput, isCelError, parse, plan } from "@bufbuild/cel";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import type { Json } from "../../../proto/module/json.ts";
import { ENVIRONMENT } from "./functions.ts";
import { fromCel, toCel } from "./values.ts";
import { NO_DESCRIPTORS, withinTimeLimit } from "./watchdog.ts";

export const MAX_LENGTH = 4000;
const QUOTED_LENGTH = 200;
/** These begin the names of functions, as in `base64.encode`. */
const NAMESPACES = ["strings", "base64"];
/** An expression made of these alone takes time by the size of its data, so it needs no watchdog. */
const QUICK_OPERATORS = /^(_(\?_:|[-+*/%<>]|[<>=!]=|&&|\|\|)_|[!-]_|_\[_\]|size|string|int|double)$/;

type Node = ReturnType<typeof parse>["expr"];

/** The variables that an expression can read. */
export type Scope = Readonly<Record<string, Json>>;

/** A variable and the fields that are read below it, as far as they are spelled out: `steps.repo.output`. */
export type Reference = readonly string[];

/** One piece of CEL. */
export class Expression {
  readonly text: string;
  readonly references: Reference[] = [];
  readonly functions = new Set<string>();
  /** If it is nothing but a reference. */
  readonly onlyReference: Reference | undefined;
  readonly #run: ReturnType<typeof plan>;
  readonly #isQuick: boolean;

  constructor(text: string) {
    this.text = text.trim();
    try {
      if (text.length > MAX_LENGTH) throw new Error(`it is over ${MAX_LENGTH} characters`);
      const { expr } = withinTimeLimit(() => parse(this.text));
      this.#survey(expr, []);
      const isTest = expr.exprKind.case === "selectExpr" && expr.exprKind.value.testOnly;
      this.onlyReference = isTest ? undefined : referenceOf(expr);
      this.#run = plan(ENVIRONMENT, expr);
    } catch (error) {
      throw this.#failure("is not valid CEL", error);
    }
    this.#isQuick = [...this.functions].every((name) => QUICK_OPERATORS.test(name));
  }

  /** Fails as `invalid`, naming itself. */
  evaluate(scope: Scope): Json {
    try {
      const variables: Record<string, CelInput> = Object.create(null);
      for (const [name = ""] of this.references)
        if (Object.hasOwn(scope, name)) variables[name] = toCel(scope[name] as Json);
      const work = (): Json => {
        const result = this.#run(variables);
        if (isCelError(result)) throw result;
        return fromCel(result);
      };
      return this.#isQuick ? work() : withinTimeLimit(work);
    } catch (error) {
      throw this.#failure("failed", error);
    }
  }

  #failure(what: string, error: unknown): PcxError {
    if (error === NO_DESCRIPTORS) return NO_DESCRIPTORS;
    const quoted = this.text.length > QUOTED_LENGTH ? `${this.text.slice(0, QUOTED_LENGTH)}…` : this.text;
    const why = messageOf(error)
      .slice(0, 500)
      .replace(/^<input>:\d+:(\d+):/, "at character $1,");
    return new PcxError("invalid", `the expression \`${quoted}\` ${what}: ${why}`);
  }

  /** `bound` are the variables of the macros around the node. */
  #survey(node: Node | undefined, bound: readonly string[]): void {
    if (!node) return;
    const reference = referenceOf(node);
    if (reference) {
      if (!bound.includes(reference[0] as string)) this.references.push(reference);
      return;
    }
    const { case: kind, value } = node.exprKind;
    const visit = (...nodes: (Node | undefined)[]): void => {
      for (const each of nodes) this.#survey(each, bound);
    };
    if (kind === "selectExpr") visit(value.operand);
    else if (kind === "listExpr") visit(...value.elements);
    else if (kind === "structExpr") {
      for (const entry of value.entries)
        visit(entry.keyKind.case === "mapKey" ? entry.keyKind.value : undefined, entry.value);
    } else if (kind === "callExpr") {
      const namespace = NAMESPACES.find((name) => name === referenceOf(value.target)?.join() && !bound.includes(name));
      this.functions.add(namespace ? `${namespace}.${value.function}` : value.function);
      visit(namespace ? undefined : value.target, ...value.args);
    } else if (kind === "comprehensionExpr") {
      this.functions.add("@loop");
      visit(value.iterRange, value.accuInit);
      for (const each of [value.loopCondition, value.loopStep, value.result])
        this.#survey(each, [...bound, value.iterVar, value.accuVar]);
    }
  }
}

function referenceOf(node: Node | undefined): Reference | undefined {
  if (!node) return undefined;
  const { case: kind, value } = node.exprKind;
  if (kind === "identExpr") return [value.name];
  const below = (operand: Node | undefined, field: string): Reference | undefined => {
    const above = referenceOf(operand);
    return above && [...above, field];
  };
  if (kind === "selectExpr") return below(value.operand, value.field);
  if (kind !== "callExpr" || value.function !== "_[_]") return undefined;
  const index = value.args[1]?.exprKind;
  const key = index?.case === "constExpr" ? index.value.constantKind : undefined;
  return key?.case === "stringValue" ? below(value.args[0], key.value) : undefined;
}
