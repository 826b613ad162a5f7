import { onlineManager } from "@tanstack/react-query";
import { useSyncExternalStore } from "react";
import { SECOND } from "../../proto/units.ts";

const PROBE_EVERY_MS = SECOND;
const PROBE_TIMEOUT_MS = 5 * SECOND;

// Ignores the browser's offline events: a host on this machine is reachable with no network.
onlineManager.setEventListener(() => undefined);

/** Pauses every read until the host answers again. They then resume by themselves. */
async function waitForHost(): Promise<void> {
  if (!onlineManager.isOnline()) return;
  onlineManager.setOnline(false);
  for (let answers = false; !answers; ) {
    await new Promise((resolve) => setTimeout(resolve, PROBE_EVERY_MS));
    const probe = fetch("/healthz", { cache: "no-store", signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
    answers = await probe.then(({ ok }) => ok).catch(() => false);
  }
  onlineManager.setOnline(true);
}

/** Sends a request as the console, and notices when the host is lost. */
export const consoleFetch: typeof fetch = async (url, init) => {
  try {
    const response = await fetch(url, { ...init, headers: { ...init?.headers, "pcx-console": "1" } });
    const isFromBalancer = response.status >= 502 && !response.headers.get("content-type")?.includes("problem+json");
    if (isFromBalancer) void waitForHost();
    return response;
  } catch (error) {
    if ((error as Error).name !== "AbortError") void waitForHost();
    throw error;
  }
};

export function useIsConnected(): boolean {
  return useSyncExternalStore(onlineManager.subscribe, () => onlineManager.isOnline());
}
