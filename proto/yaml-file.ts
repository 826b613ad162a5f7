import {
  type Document,
  isAlias,
  isMap,
  isScalar,
  isSeq,
  LineCounter,
  type Node,
  parseDocument,
  visit,
  type YAMLError,
} from "yaml";
import type { z } from "zod";
import { messageOf, type PcxError } from "./failure.ts";
import { check, describeMistake, type Mistake, type Path, refusalOf } from "./mistakes.ts";
import { readTextFile } from "./text-file.ts";

const MAX_ALIASES = 100_000;

const LONE_WORD = "inside { }, write key: value with a space after the colon, and quote a value that holds a comma";
const QUOTE_IT = "a value that starts with one of ! & * | > % @ ` means something in YAML; put it in quotes";
const ADVICE_BY_CODE: Partial<Record<YAMLError["code"], string>> = {
  TAB_AS_INDENT: "YAML is indented with spaces; replace the tabs",
  MULTIPLE_DOCS: "a second document starts here; remove this ---",
  BAD_INDENT: "this is indented unlike its neighbours, or a bracket above it is not closed",
  MISSING_CHAR: "a closing quote or bracket, a comma, or a colon and a space is missing here or just above",
  BLOCK_AS_IMPLICIT_KEY: "check the indentation here and just below, and quote a value that holds a colon and a space",
  BAD_DQ_ESCAPE: "inside double quotes a backslash starts an escape; use single quotes",
  BAD_SCALAR_START: QUOTE_IT,
  TAG_RESOLVE_FAILED: QUOTE_IT,
};

/** A YAML or JSON file whose mistakes are told by line. */
export class YamlFile {
  readonly path: string;
  readonly text: string;
  readonly value: unknown;
  readonly #lines = new LineCounter();
  readonly #document: Document;

  constructor(path: string, written = readTextFile(path)) {
    const text = written.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n");
    this.path = path;
    this.text = text;
    // An editor's save can be caught half done, and a file that declares nothing removes everything.
    if (text.trim() === "")
      throw refusalOf([`${path}:1: the file is empty; write {} if it is meant to declare nothing`]);
    // The library's own search for repeated keys takes time by the square, and its pretty errors quote secrets.
    const options = { lineCounter: this.#lines, merge: true, stringKeys: true, uniqueKeys: false, prettyErrors: false };
    this.#document = parseDocument(text, options);
    // Of the warnings, only this one loses a value: `password: !abc` is a tag on an empty text.
    const error = this.#document.errors[0] ?? this.#document.warnings.find(({ code }) => code === "TAG_RESOLVE_FAILED");
    if (error) throw refusalOf([this.#at(error.pos[0], adviceOn(error, text))]);
    this.#refuseBadKeys();
    try {
      this.value = this.#document.toJS({ maxAliasCount: MAX_ALIASES }) ?? {};
    } catch (cause) {
      const alias = /^Unresolved alias.*: (.*)/.exec(messageOf(cause))?.[1];
      if (alias === undefined) throw refusalOf([`${path}: ${messageOf(cause)}`]);
      throw refusalOf([
        this.#at(text.indexOf(`*${alias}`), "a value that starts with * names an anchor; put it in quotes"),
      ]);
    }
  }

  /** Checks a value that was made from this file's. Mistakes that `excuse` accepts are passed over. */
  check<T>(schema: z.ZodType<T>, value: unknown, excuse?: (mistake: Mistake) => boolean): T | undefined {
    const checked = check(schema, value);
    if (!checked.mistakes) return checked.value;
    const mistakes = checked.mistakes.filter((mistake) => !excuse?.(mistake));
    if (mistakes.length > 0) throw this.refusal(mistakes);
    return undefined;
  }

  refusal(mistakes: readonly Mistake[]): PcxError {
    const placed = mistakes.map((mistake) => ({ mistake, offset: this.#offsetOf(mistake.path) }));
    return refusalOf(
      placed
        .sort((a, b) => a.offset - b.offset)
        .map(({ mistake, offset }) => this.#at(offset, describeMistake(mistake))),
    );
  }

  #at(offset: number, message: string): string {
    return `${this.path}:${this.#lines.linePos(offset).line}: ${message}`;
  }

  /** Of the value's key, or of the nearest thing above it that was written. */
  #offsetOf(path: Path): number {
    let node: unknown = this.#document.contents;
    let offset = 0;
    for (const step of path) {
      if (isAlias(node)) node = node.resolve(this.#document);
      const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && key.value === step) : undefined;
      node = isSeq(node) ? node.items[step as number] : pair?.value;
      offset = ((pair?.key ?? node) as Node | undefined)?.range?.[0] ?? offset;
    }
    return offset;
  }

  #refuseBadKeys(): void {
    visit(this.#document, {
      Map: (_, map) => {
        const seen = new Set<unknown>();
        for (const { key, value } of map.items) {
          if (!isScalar(key)) continue;
          const refusal = (message: string): PcxError => refusalOf([this.#at(key.range?.[0] ?? 0, message)]);
          // Not quoted, since in `{ token:sk-123 }` the secret is part of the key.
          if (value === null) throw refusal(LONE_WORD);
          if (seen.has(key.value)) throw refusal(`${String(key.value)} is given twice; keep one`);
          seen.add(key.value);
        }
      },
    });
  }
}

/** Never the parser's own words, some of which quote the text, and so could quote a secret. */
function adviceOn({ code, pos: [offset] }: YAMLError, text: string): string {
  if (text.startsWith("${", offset - 1)) return "inside [ ] or { }, put ${…} in quotes";
  return ADVICE_BY_CODE[code] ?? "this is not valid YAML; check its quotes and indentation";
}
