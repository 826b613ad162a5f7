/** The two things that `pcx bench` can load. */
import { messageOf, PcxError } from "../proto/failure.ts";
import { SECOND } from "../proto/units.ts";
import { type Load, type Measurement, runLoad } from "./load.ts";
import { configWith, connectionTo, HEADERS, PATH, startPcx } from "./pcx.ts";
import { Stage } from "./stage.ts";
import { startUpstream } from "./upstream.ts";

const TRIAL_MS = 10 * SECOND;

export type Plan = Omit<Load, "url" | "headers">;

/** A pcx of its own, with a scratch data folder, before the built-in upstream. */
export function benchMachine(plan: Plan, { tls, workers }: { tls: boolean; workers: number }): Promise<Measurement> {
  return Stage.use(async (stage) => {
    const config = configWith({ api: connectionTo(await startUpstream(stage, { tls })) });
    const { gateway } = await startPcx(stage, { name: "bench", args: ["up", "--workers", `${workers}`], config });
    return runLoad({ ...plan, url: `${gateway}/c/api${PATH}`, headers: HEADERS });
  });
}

/** A running gateway, once a trial request has shown that the load would measure something. */
export async function benchGateway(plan: Plan, url: URL, token: string): Promise<Measurement> {
  // First with no token, so that a mistyped URL gets neither it nor the load.
  if (!(await tryOnce(url, {})).headers.has("pcx-request-id")) {
    throw new PcxError("invalid", `${url} is not served by a pcx gateway; give one like http://HOST:7400/c/NAME/PATH`);
  }
  const headers = { authorization: `Bearer ${token}` };
  const { status, headers: replied, detail } = await tryOnce(url, headers);
  if (status >= 300) {
    const cause = detail ?? `see pcx logs --request-id ${replied.get("pcx-request-id")}`;
    throw new PcxError("invalid", `${url} answered ${status}, so no load was sent: ${cause}`);
  }
  return runLoad({ ...plan, url: url.href, headers });
}

async function tryOnce(
  url: URL,
  headers: Record<string, string>,
): Promise<{ status: number; headers: Headers; detail?: string }> {
  try {
    const reply = await fetch(url, { headers, redirect: "manual", signal: AbortSignal.timeout(TRIAL_MS) });
    const isRefusal = reply.headers.get("content-type") === "application/problem+json";
    const problem = isRefusal ? ((await reply.json()) as { detail?: string }) : await reply.body?.cancel();
    return { status: reply.status, headers: reply.headers, detail: problem?.detail };
  } catch (error) {
    const cause = messageOf((error as Error).cause ?? error);
    throw new PcxError("unavailable", `${url.origin} gave no answer (${cause}); check the URL, and that it is running`);
  }
}
