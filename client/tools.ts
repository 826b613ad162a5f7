import type { CallQuery, Tool } from "../proto/api/tools.ts";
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
    follow(tool, body, onProgress, { signal, traceHeaders, ...query } = {}) {
      const ifLost = `the host was lost while ${tool} ran, so it may have acted`;
      return follow(`${pathOf(tool)}/follow`, { body, query, traceHeaders, signal }, { onProgress, ifLost });
    },
  };
}
