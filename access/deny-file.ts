import type { Logger } from "pino";
import { onFileChange, readTextFile } from "../files/text-file.ts";
import type { Named } from "../proto/config/documents.ts";
import { type Failure, hasCode, messageOf } from "../proto/failure.ts";
import type { Directory } from "./directory.ts";
import { digestToken } from "./tokens.ts";
import { subjectIn } from "./workloads/id.ts";
import { decodeJwt } from "./workloads/jwt.ts";

const RETRY_MS = 500;

/** A token, or else a name or an id, in quotes or not. Anything else would silently refuse nobody. */
const LINE = /^(?:(caller|token)(?::\s*|\s+))?["'“‘]?([!-~]{20,}?|[\w.+'#@/-]+?)["'”’]?$/i;
const SUBJECT_LINE = /^subject(?::\s*|\s+)["'“‘]?(.+?)["'”’]?$/i;

/** Callers, tokens and subjects that this gateway or host refuses, whatever the configuration says. It works with the mesh down. */
export class DenyFile {
  /** Set while the file is there and cannot be read: every caller is then refused, since any might be listed. */
  unreadable: Failure | undefined;
  warnings: string[] = [];
  readonly close: () => void;
  readonly #path: string;
  readonly #log: Logger;
  #callers = new Set<string>();
  #tokenIds = new Set<string>();
  #subjects = new Set<string>();

  constructor(path: string, log: Logger, onChange: () => void) {
    this.#path = path;
    this.#log = log;
    this.#read();
    const reread = (): void => {
      this.#read();
      onChange();
    };
    const stopWatching = onFileChange(path, reread);
    // Some causes, such as running out of descriptors, end without the file changing.
    const retry = setInterval(() => this.unreadable && reread(), RETRY_MS).unref();
    this.close = (): void => {
      stopWatching();
      clearInterval(retry);
    };
  }

  refusalFor(
    { workspace, name }: Named,
    tokenId?: string,
    directory?: Pick<Directory, "parentOf">,
  ): (Failure & { readonly rule: string }) | undefined {
    if (this.#callers.size === 0 && this.#tokenIds.size === 0 && this.#subjects.size === 0) return undefined;
    const caller = name.toLowerCase();
    const namesCaller = this.#callers.has(caller) || this.#callers.has(`${workspace.toLowerCase()}/${caller}`);
    const listed = namesCaller
      ? `caller ${name}`
      : tokenId && (this.#listing(tokenId) ?? this.#listing(directory?.parentOf(tokenId)));
    if (!listed) return undefined;
    const detail = `denied: ${listed} is in the deny file; an operator can take it out`;
    return { code: "denied", rule: "deny file", detail };
  }

  #listing(tokenId: string | undefined): string | undefined {
    const subject = subjectIn(tokenId);
    if (subject !== undefined) return this.#subjects.has(subject.toLowerCase()) ? `subject ${subject}` : undefined;
    return tokenId && this.#tokenIds.has(tokenId) ? `token ${tokenId}` : undefined;
  }

  #read(): void {
    let text = "";
    const wasUnreadable = this.unreadable;
    this.unreadable = undefined;
    try {
      text = readTextFile(this.#path);
    } catch (error) {
      if (!hasCode(error, "not_found")) {
        this.unreadable = { code: "unavailable", detail: "pcx cannot read its deny file; its log says why" };
        if (!wasUnreadable)
          this.#log.error(`every caller is refused until the deny file can be read: ${messageOf(error)}`);
        return;
      }
    }
    this.#parse(text);
    for (const warning of this.warnings) this.#log.error(warning);
    if (text) this.#log.info(`the deny file ${this.#path} is in force`);
  }

  #parse(text: string): void {
    this.#callers = new Set();
    this.#tokenIds = new Set();
    this.#subjects = new Set();
    this.warnings = [];
    for (const [index, written] of text.split(/\r\n?|\n/).entries()) {
      const line = written.replace(/(^|\s)#.*/s, "").trim();
      const [, kind, value] = LINE.exec(line) ?? [];
      // A workload can get a new JWT at any time, so a JWT or its id stands for its subject.
      const subject = SUBJECT_LINE.exec(line)?.[1] ?? subjectIn(value) ?? decodeJwt(value ?? "")?.claims.sub;
      if (typeof subject === "string") this.#subjects.add(subject.toLowerCase());
      if (value === undefined) {
        if (line && !subject)
          this.warnings.push(
            `${this.#path}:${index + 1} is ignored; write "caller NAME", "token ID" or "subject SUBJECT"`,
          );
        continue;
      }
      // A line with no "caller" or "token" is tried as both.
      if (kind?.toLowerCase() !== "token") this.#callers.add(value.toLowerCase());
      if (kind?.toLowerCase() === "caller") continue;
      this.#tokenIds.add(value.toLowerCase());
      // What looked like quotes may be part of a token.
      for (const token of [value, line.split(/\s/).at(-1) ?? ""]) this.#tokenIds.add(digestToken(token).id);
    }
  }
}
