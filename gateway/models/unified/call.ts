/** A request to the one API, read into the form of the API's maker, whichever SDK sent it. */
import { PcxError } from "../../../proto/failure.ts";
import { headerValue, type RawHeaders } from "../../http/headers.ts";
import { type ModelRequestBody, readRequestBody } from "../request-body.ts";
import { type Fields, fieldsOf, repeatedNameIn, textOf } from "../wire/json.ts";
import { type Entry, OPERATIONS, type Operation } from "./operations.ts";

/** The clouds have names of their own for this version of Anthropic's API, and for no later one. */
export const FIRST_VERSION = "2023-06-01";
export const FIRST_VERSION_AT = { bedrock: "bedrock-2023-05-31", vertex: "vertex-2023-10-16" } as const;

export interface Call {
  readonly operation: Operation;
  readonly fields: Fields;
  /** The body as it came. The members of `fields` that are unchanged are shared with it. */
  readonly source: { readonly json: Buffer; readonly fields: Fields };
  /** Anthropic's `anthropic-version` and `anthropic-beta`. */
  readonly version: string;
  readonly betas: readonly string[];
}

/** These go on in headers, though they may have come in a body. */
const HEADER_TEXT = /^[\x20-\x7e]{1,200}$/;

/** Chat and embeddings are translated. The other APIs pass between their own kind. */
export function isRelayed(operation: Operation): boolean {
  return operation !== "chat" && operation !== "embed";
}

function unreadable(why: string): PcxError {
  return new PcxError("invalid", `the request cannot be read: ${why}`);
}

function sourceOf({ operation, cloud }: Entry, body: ModelRequestBody): Call["source"] {
  const counted = cloud === "bedrock" && operation === "countMessage" && body.fields;
  const inner = counted && Buffer.from(textOf(fieldsOf(fieldsOf(counted.input).invokeModel).body), "base64");
  const { json, fields, unreadable: why } = inner ? readRequestBody(inner) : body;
  if (!fields) throw unreadable(inner ? "its input.invokeModel.body is not a JSON object; send one" : `${why}`);
  // Its bytes go on, and the provider might obey the one of the two that pcx did not see.
  const repeated = isRelayed(operation) ? repeatedNameIn(json) : undefined;
  if (repeated !== undefined)
    throw unreadable(`it has the key ${repeated.slice(0, 200)} twice in one object; send one`);
  return { json, fields };
}

export function callOf(entry: Entry, body: ModelRequestBody, headers: RawHeaders): Call {
  const { operation, cloud, model, streamed } = entry;
  const source = sourceOf(entry, body);
  const own = OPERATIONS[operation].api === "messages" ? headerValue(headers, "anthropic-version") : undefined;
  const betas = (headerValue(headers, "anthropic-beta")?.split(",") ?? []).flatMap((beta) => beta.trim() || []);
  if (!cloud) return { operation, fields: source.fields, source, version: own ?? FIRST_VERSION, betas };

  const { anthropic_version: version = own ?? FIRST_VERSION, anthropic_beta = [], ...fields } = source.fields;
  const flags = [...betas, anthropic_beta].flat();
  if (![version, ...flags].every((text) => typeof text === "string" && HEADER_TEXT.test(text)))
    throw unreadable("its anthropic_version or anthropic_beta is not plain text; correct it");
  if (model !== undefined) fields.model = model;
  if (cloud === "bedrock") fields.stream = streamed || undefined;
  // Only Bedrock wants a limit with a count.
  if (operation === "countMessage") fields.max_tokens = undefined;
  const isFirst = version === FIRST_VERSION_AT[cloud];
  return {
    operation,
    fields,
    source,
    version: isFirst ? FIRST_VERSION : `${version}`,
    betas: [...new Set(flags as string[])],
  };
}
