import type { CallerSpec } from "../config/caller.ts";
import type { Named } from "../config/documents.ts";
import type { ProviderQuestion } from "../config/oidc.ts";
import type { ConnectionTestOptions } from "./connection-test.ts";
import type { DownloadQuestion, RegistryQuestion } from "./download.ts";
import type { Question } from "./explanation.ts";

/** The answer is an `Explanation`. */
export interface ExplainRequest extends Omit<Question, "caller"> {
  readonly caller: Named & CallerSpec;
}

/** The answer is a `ConnectionTest`. */
export interface ConnectionTestRequest extends ConnectionTestOptions {
  readonly workspace: string;
  readonly connection: string;
  /** Who asks, for the log. */
  readonly caller: string;
}

/** Has a gateway post `count` spans, already encoded as `body`, to a collector's connection. */
export interface SpansQuestion {
  readonly op: "spans";
  readonly workspace: string;
  readonly connection: string;
  readonly body: string;
  readonly count: number;
}

export interface SpansAnswer {
  readonly rejected: number;
  readonly why: string;
}

/** What a host asks of a gateway over the mesh, besides tool calls. */
export type GatewayQuestion =
  | ({ readonly op: "explain" } & ExplainRequest)
  | ({ readonly op: "test" } & ConnectionTestRequest)
  | SpansQuestion
  | ProviderQuestion
  | RegistryQuestion
  | DownloadQuestion;

/** A tool call starts with `{`. */
const QUESTION_MARK = "?";

export function encodeQuestion(question: GatewayQuestion): Buffer {
  return Buffer.from(QUESTION_MARK + JSON.stringify(question));
}

export function decodeQuestion(body: Uint8Array): GatewayQuestion | undefined {
  return body[0] === QUESTION_MARK.charCodeAt(0) ? JSON.parse(Buffer.from(body.subarray(1)).toString()) : undefined;
}
