import { dirname, resolve } from "node:path";
import { isUnreadable, readTextFile, withoutBlankLines } from "../files/text-file.ts";
import { hasCode, messageOf, PcxError } from "../proto/failure.ts";
import { isJsonNumber } from "../proto/json.ts";
import type { Path, ValidationError } from "../proto/validation.ts";

const PLACEHOLDER = /\$\$\{|\$\{([^}]*)\}?/g;

/** By their keys, joined with spaces: the values that are paths, and those whose file's text takes their place. */
const PATHS =
  /^(tls \w+ (cert|key|clientCa)|nats (creds|tls \w+)|denyFile|firewall record|(workspaces \S+ )?modules \S+ ((grants files \d+ )?path|code \d+|openapi file)|(workspaces \S+ )?workflows \d+)$/;
/** These are paths only when they look so. */
const COMMAND = /^(workspaces \S+ )?modules \S+ command$/;
const ARGUMENT = /^(workspaces \S+ )?modules \S+ (args \d+|env \S+)$/;
const INCLUDED =
  /^(workspaces \S+ )?(((connections|templates) \S+ )?(tls (ca|cert|key)|auth privateKey)|parentProxy ca|(oidc|issuers \S+) tls ca)$/;
const INCLUDED_JSON = /^(workspaces \S+ )?(connections|templates) \S+ auth key$/;
/** A path, unless it is a URL or the keys themselves. */
const JWKS = /^issuers \S+ jwks$/;

/** An MCP server's argument or variable, which is text whatever it looks like. */
export function isServerArgument(path: Path): boolean {
  return ARGUMENT.test(path.join(" "));
}

/** Fills in `${NAME}` and `${file:PATH}`, and reads paths against the file's own folder. */
export class Filler {
  readonly errors: ValidationError[] = [];
  /** Values that name a variable or file which is not there. They are left as written. */
  readonly missing: ValidationError[] = [];
  /** Every other file that the result depends on, with its text once it has been read. */
  readonly files = new Map<string, string | undefined>();
  /** The values that are paths, each with its keys joined by spaces. */
  readonly paths: [keys: string, path: string][] = [];
  readonly #folder: string;

  constructor(file: string) {
    this.#folder = dirname(file);
  }

  fill(value: unknown, path: Path = []): unknown {
    if (Array.isArray(value)) return value.map((item, index) => this.fill(item, [...path, index]));
    if (value instanceof Object && !isJsonNumber(value)) {
      return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, this.fill(item, [...path, key])]));
    }
    if (typeof value !== "string") return value;
    try {
      return this.#fillText(value, path.join(" "));
    } catch (error) {
      const unavailable = hasCode(error, "not_found") || isUnreadable(error);
      (unavailable ? this.missing : this.errors).push({ path, message: messageOf(error) });
      return value;
    }
  }

  #fillText(written: string, keys: string): string {
    const text = written.replace(PLACEHOLDER, (whole, inside?: string) =>
      inside === undefined ? "${" : this.#valueOf(whole, inside.trim()),
    );
    const looksRelative =
      (COMMAND.test(keys) && /^\S+\/\S+$/.test(text)) || (ARGUMENT.test(keys) && /^\.\.?\//.test(text));
    if (PATHS.test(keys) || looksRelative) {
      const path = resolve(this.#folder, text);
      this.paths.push([keys, path]);
      return path;
    }
    if (JWKS.test(keys) && !/^\s*(\{|https?:\/\/)/i.test(text)) return this.#read(text);
    const namesFile = INCLUDED_JSON.test(keys)
      ? /\.json$/i.test(text)
      : INCLUDED.test(keys) && !text.includes("-----BEGIN");
    return namesFile ? this.#read(text) : text;
  }

  #valueOf(whole: string, name: string): string {
    if (!whole.endsWith("}") || !/^(file:.+|[A-Za-z_]\w*)$/i.test(name)) {
      throw new PcxError(
        "invalid",
        "holds a ${ that is neither ${NAME} nor ${file:PATH}; write $${ to mean the characters themselves",
      );
    }
    if (/^file:/i.test(name)) return withoutBlankLines(this.#read(name.slice("file:".length).trim()));
    const value = process.env[name];
    if (value === undefined)
      throw new PcxError("not_found", `the environment variable ${name} is not set; set it for this process`);
    return value;
  }

  #read(path: string): string {
    const file = resolve(this.#folder, path);
    const known = this.files.get(file);
    // Also if it cannot be read, so that it is watched for.
    this.files.set(file, known);
    const text = known ?? readTextFile(file).replaceAll("\r\n", "\n");
    this.files.set(file, text);
    return text;
  }
}
