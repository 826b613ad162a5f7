/** One call of an MCP server's tool, whichever way the server is reached. */
import {
  type CallToolRequestParams,
  type CallToolResult,
  ProtocolError,
  ProtocolErrorCode,
} from "@modelcontextprotocol/client";
import type { FailureCode } from "../../proto/failure.ts";
import { stringifyJson } from "../../proto/json.ts";
import { type Call, UndeliveredError } from "../../proto/module/call.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { headersOfTrace } from "../../proto/telemetry/trace.ts";
import { KiB, MAX_TIMER_MS } from "../../proto/units.ts";
import type { ServerTools } from "./declaration.ts";

/** Leaves room for advice in a failure's detail. */
export const MAX_QUOTED_CHARACTERS = 15 * KiB;
/** A call's own deadline comes as a cancellation. */
export const NO_TIMEOUT = MAX_TIMER_MS;

/** What the server is sent. Refuses a tool that is no longer what was approved. `name` is MODULE.TOOL. */
export function paramsOf(
  name: string,
  { tool, input, context }: Call,
  tools: ServerTools | undefined,
  progressToken: number | undefined,
): CallToolRequestParams {
  const known = tools?.byName.get(tool);
  if (!known || known.digest !== context.toolDigest) {
    const why = `the server has changed or dropped ${name} since it was approved; see \`pcx approvals\``;
    throw new UndeliveredError("denied", `denied: ${why}`);
  }
  const _meta = (context.trace || progressToken) && { ...headersOfTrace(context.trace), progressToken };
  return { name: known.ownName, arguments: input as JsonObject, ...(_meta && { _meta }) };
}

/** Keys under MCP's own prefix are about one connection, and not for the next. */
export function replyOf({ content, structuredContent, _meta = {} }: CallToolResult): CallToolResult {
  const own = Object.entries(_meta).filter(([key]) => !key.startsWith("io.modelcontextprotocol/"));
  return {
    content,
    structuredContent: structuredContent ?? undefined,
    _meta: own.length > 0 ? Object.fromEntries(own) : undefined,
  };
}

export function textOf({ content, structuredContent }: CallToolResult): string {
  const texts = content.flatMap((block) => (block.type === "text" ? block.text : []));
  return texts.join("\n") || stringifyJson(structuredContent ?? "it gave no reason");
}

/** Of an error that the server gave in place of a result. */
export function codeOf(error: unknown): FailureCode {
  const isInvalid = error instanceof ProtocolError && error.code === ProtocolErrorCode.InvalidParams;
  return isInvalid ? "invalid" : "upstream_failed";
}
