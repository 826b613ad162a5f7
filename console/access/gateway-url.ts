import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";

/** Where callers send requests, for the commands that the console offers to paste. */
export function useGatewayUrl(): string {
  const { data } = useRead(["status"], () => api.status(), { everyMs: false });
  const url = data?.processes.find(({ proxy }) => proxy)?.proxy?.url ?? "$PCX_GATEWAY";
  return url.replace(/\/\/(0\.0\.0\.0|\[::\])/, `//${location.hostname}`);
}

export function curlLine(gateway: string, connection: string, token = "$PCX_TOKEN"): string {
  return `curl -H "Authorization: Bearer ${token}" ${gateway}/c/${connection}/`;
}
