/** Reads the replies of the servers that give out credentials. */
import { isObject } from "../../proto/module/json.ts";
import { Masker } from "../masking/masker.ts";
import type { Fields } from "./grant.ts";

const MAX_QUOTED_LENGTH = 300;
/** Where OAuth2, GitHub, Vault and AWS say what went wrong. */
const ERROR_FIELDS = ["error", "errors", "__type", "Code", "error_description", "message", "Message"];
const XML_ENTITIES: Readonly<Record<string, string>> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

/** Most answer with JSON, some with a form, and AWS's STS with XML. */
export function fieldsOf(body: string): Fields {
  const text = body.trim();
  if (text.startsWith("<")) return leavesOf(text);
  try {
    const parsed: unknown = JSON.parse(text);
    return isObject(parsed) ? parsed : {};
  } catch {
    return Object.fromEntries(new URLSearchParams(text));
  }
}

/** The elements that hold only text. In STS's replies, each has a name of its own. */
function leavesOf(xml: string): Fields {
  const decode = (entity: string, code?: string, name = ""): string =>
    code ? String.fromCharCode(Number(`0${code}`)) : (XML_ENTITIES[name] ?? entity);
  const leaves = Array.from(xml.matchAll(/<(\w+)>([^<]*)<\/\1>/g), ([, name, text = ""]) => [
    name,
    text.trim().replace(/&(?:#(\d+|x[\da-fA-F]+)|(amp|lt|gt|quot|apos));/g, decode),
  ]);
  return Object.fromEntries(leaves);
}

/** The server's own words, in brackets after a space. Undefined if it gave none. */
export function quoteError(fields: Fields, secrets: readonly string[]): string | undefined {
  const said = ERROR_FIELDS.flatMap((name) => fields[name]).filter((each) => typeof each === "string");
  const plain = said
    .join(": ")
    .replace(/[^\x20-\x7e]+/g, " ")
    .trim();
  return plain ? ` (${(Masker.of(secrets)?.maskText(plain) ?? plain).slice(0, MAX_QUOTED_LENGTH)})` : undefined;
}
