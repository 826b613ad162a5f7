import { CORE_SCHEMA, constructFromEvents, mergeTag, parseEvents, YAMLException } from "js-yaml";
import type { z } from "zod";
import type { PcxError } from "../proto/failure.ts";
import { check, describeValidationError, refusalOf, type ValidationError } from "../proto/validation.ts";
import { readTextFile } from "./text-file.ts";
import { numberTags, type ReadNumber, readNumbers } from "./yaml-numbers.ts";
import { LOOK_ALIKES, YamlFault, YamlOutline } from "./yaml-outline.ts";

/** In characters, since a file of JSON may be one line. */
const HINT_REACH = 200;

/** A `|` or `>` text with all its lines, or else the start of a line that begins with a closing bracket. */
const TEXT_OR_CLOSING_LINE = /^( *)(?! )(?:.*[ \t])?[|>][-+\d]*[ \t]*(?:#.*)?$(?:\n(?:\1 .*| *)$)*|^(?= *[\]}])/gm;

/** By the parser's own words. Those are never shown, since some quote the text, and so could quote a secret. */
const ADVICE: readonly (readonly [reason: RegExp, advice: string])[] = [
  [/^tab characters/, "YAML is indented with spaces; replace the tabs"],
  [/escape|hexadecimal|code point/, "inside double quotes a backslash starts an escape; use single quotes"],
  [/non-printable|JSON character/, "a control character stands here; remove it"],
  [/implicit key/, "a colon and a space are missing just above, or that line needs more indentation"],
  [/maxDepth/, "this is nested over 100 deep; flatten it"],
  [
    /\btag\b|alias|anchor|line break/,
    "a value that starts with one of ! & * | > means something in YAML; put it in quotes",
  ],
  [
    /^(unexpected end|deficient|missed comma)/,
    "a closing quote or bracket or a comma is missing here or just above, or this line needs more indentation",
  ],
  [
    /indentation|mapping/,
    "check the indentation here and just above, and quote a value that holds a colon and a space or starts with % @ `",
  ],
];

/** A YAML or JSON file whose mistakes are told by line. */
export class YamlFile {
  readonly path: string;
  readonly text: string;
  readonly value: unknown;
  readonly #source: string;
  readonly #parsed: unknown;
  #hasRespelled = false;

  constructor(path: string, written = readTextFile(path)) {
    this.path = path;
    this.text = written.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n");
    // People put a closing bracket right under its key, where YAML wants it further in.
    const source = this.text.replace(TEXT_OR_CLOSING_LINE, (text) => text || " ");
    this.#source = source;
    // An editor's save can be caught half done, and a file that declares nothing removes everything.
    if (source.trim() === "")
      throw refusalOf([`${path}:1: the file is empty; write {} if it is meant to declare nothing`]);
    try {
      const events = parseEvents(source, {});
      new YamlOutline(source, events, { keepsPlaces: false });
      const numbers = numberTags(() => {
        this.#hasRespelled = true;
      });
      const schema = CORE_SCHEMA.withTags(mergeTag, numbers);
      // The outline has bounded what merging can make.
      this.#parsed = constructFromEvents(events, { source, schema, maxTotalMergeKeys: -1 })[0] ?? {};
      this.value = this.valueWith(({ value }) => value);
    } catch (error) {
      const fault = error instanceof YAMLException ? faultOf(error, source) : error;
      throw fault instanceof YamlFault ? this.#refusalAt([fault]) : fault;
    }
  }

  /** Its value, with what `read` makes of each number such as `08989` or `3.10`. */
  valueWith(read: ReadNumber): unknown {
    return this.#hasRespelled ? readNumbers(this.#parsed, read) : this.#parsed;
  }

  /** Checks a value that was made from this file's. Mistakes that `excuse` accepts are passed over. */
  check<T>(schema: z.ZodType<T>, value: unknown, excuse?: (mistake: ValidationError) => boolean): T | undefined {
    const checked = check(schema, value);
    if (!checked.errors) return checked.value;
    const errors = checked.errors.filter((mistake) => !excuse?.(mistake));
    if (errors.length > 0) throw this.refusal(errors);
    return undefined;
  }

  refusal(errors: readonly ValidationError[]): PcxError {
    const outline = new YamlOutline(this.#source, parseEvents(this.#source, {}), { keepsPlaces: true });
    return this.#refusalAt(
      errors.map((mistake) => ({ offset: outline.offsetOf(mistake.path), message: describeValidationError(mistake) })),
    );
  }

  #refusalAt(faults: readonly { offset: number; message: string }[]): PcxError {
    let [line, counted] = [1, 0];
    const inOrder = faults.toSorted((a, b) => a.offset - b.offset);
    return refusalOf(
      inOrder.map(({ offset, message }) => {
        for (; counted < offset; counted++) if (this.#source[counted] === "\n") line++;
        return `${this.path}:${line}: ${message}${hintAt(this.#source, offset, message)}`;
      }),
    );
  }
}

/** The likely cause of a mistake that cannot be seen. The parser often notices one only on the next line. */
function hintAt(text: string, offset: number, message: string): string {
  const before = text
    .slice(Math.max(0, offset - HINT_REACH), offset)
    .split("\n")
    .slice(-2);
  const [after] = text.slice(offset, offset + HINT_REACH).split("\n");
  const found = LOOK_ALIKES.find(({ signs }) => signs.test(before.join("") + after));
  return found && !message.includes(found.advice) ? ` (this line or the one above has ${found.advice})` : "";
}

function faultOf({ reason, mark }: YAMLException, text: string): YamlFault {
  const offset = mark?.position ?? 0;
  if (text.startsWith("${", offset - 1)) return new YamlFault(offset, "inside [ ] or { }, put ${…} in quotes");
  if (text.startsWith("```", offset)) return new YamlFault(offset, "``` belongs to Markdown; remove this line");
  if (reason === "duplicated mapping key")
    return new YamlFault(offset, `${/[^\s:"']*/.exec(text.slice(offset))?.[0]} is given twice; keep one`);
  const advice = ADVICE.find(([known]) => known.test(reason))?.[1];
  return new YamlFault(offset, advice ?? "this is not valid YAML; check its quotes and indentation");
}
