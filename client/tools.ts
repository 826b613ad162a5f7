import type { CallEvent, CallQuery, Tool } from "../proto/api/tools.ts";
import { errorOf, PcxError } from "../proto/failure.ts";
import type { OnProgress } from "../proto/module/progress.ts";
import type { Transport } from "./transport.ts";

type ToolCallOptions = CallQuery & { signal?: AbortSignal; traceHeaders?: Readonly<Record<string, string>> };

export interface ToolsClient {
  list(): Promise<Tool[]>;
  call<Reply = Record<string, unknown>>(tool: string, input?: object, options?: ToolCallOptions): Promise<Reply>;
  /** As `call`, and tells of the progress that an MCP server's tool reports. */
  follow<Reply = Record<string, unknown>>(
    tool: string,
    input: object,
    onProgress: OnProgress,
    options?: ToolCallOptions,
  ): Promise<Reply>;
}

export function toolsClient({ send, list, follow }: Transport): ToolsClient {
  const pathOf = (tool: string): string => `/tools/${encodeURIComponent(tool)}`;
  return {
    list: () => list("/tools"),
    call: (tool, body, { signal, traceHeaders, ...query } = {}) =>
      send("POST", pathOf(tool), { body, query, traceHeaders, signal }),
    async follow<Reply>(tool: string, body: object, onProgress: OnProgress, options: ToolCallOptions = {}) {
      const { signal, traceHeaders, ...query } = options;
      const events = follow<CallEvent<Reply>>(`${pathOf(tool)}/follow`, { body, query, traceHeaders, signal });
      let cause: unknown;
      try {
        for await (const { progress, result, failure } of events) {
          if (failure) throw errorOf(failure, failure.result);
          if (result) return result;
          if (progress) onProgress(progress);
        }
      } catch (error) {
        if (error instanceof PcxError) throw error;
        cause = error;
      }
      if (signal?.aborted) throw new PcxError("cancelled", "the request was cancelled");
      throw new PcxError("outcome_unknown", `the host was lost while ${tool} ran, so it may have acted`, { cause });
    },
  };
}
