import { plainDecimal } from "../../proto/models/money.ts";
import type { UsageSum } from "../../proto/models/usage.ts";
import type { Dimension } from "../../proto/models/usage-dimensions.ts";

const FIGURES = {
  calls: "calls",
  failed: "failed",
  estimated: "estimated",
  unpriced: "unpriced",
  input_tokens: "inputTokens",
  cached_tokens: "cachedTokens",
  cache_write_tokens: "cacheWriteTokens",
  output_tokens: "outputTokens",
  cost_usd: "cost",
} as const;

/** Without it, Excel reads the file in the machine's legacy encoding. */
const BYTE_ORDER_MARK = "\ufeff";
/**
 * Where a spreadsheet could begin a formula, quoted or not: at the start, and after each character at which one that
 * expects another separator would split the text. A caller can name any model.
 */
const FORMULA_START = /(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g;

function textCell(text = ""): string {
  return text && `"${text.replace(FORMULA_START, "$1'").replaceAll('"', '""')}"`;
}

/** As RFC 4180 has it. A cost that is unknown is left empty. */
export function csvOf(sums: readonly UsageSum[], by: readonly Dimension[]): string {
  const rows = sums.map((sum) => [
    ...by.map((name) => textCell(sum[name])),
    ...Object.values(FIGURES).map((name) => (sum[name] === null ? "" : plainDecimal(sum[name]))),
  ]);
  return BYTE_ORDER_MARK + [[...by, ...Object.keys(FIGURES)], ...rows].map((row) => `${row.join(",")}\r\n`).join("");
}
