/** What the tests of `confirm` rules share. */
import { text } from "node:stream/consumers";
import type { Approval, Client } from "../client/index.ts";
import { until } from "./gateway.ts";
import type { Answer } from "./http.ts";
import { startUpstream, type Upstream } from "./upstream.ts";

export interface Bank extends Upstream {
  /** Each whole request since the last look, as `METHOD URL BODY`. */
  arrived(): string[];
}

/** It redirects a path below `/moved` to the rest of that path, and answers 503 to the first request with `?flaky`. */
export async function startBank(): Promise<Bank> {
  const arrived: string[] = [];
  let flakes = 0;
  const upstream = await startUpstream(async (request, response) => {
    const { method, url = "" } = request;
    const body = await text(request).catch(() => undefined);
    if (body === undefined) return;
    arrived.push(`${method} ${url} ${body}`.trim());
    if (url.startsWith("/moved")) response.writeHead(307, { location: url.slice("/moved".length) }).end();
    else if (url.endsWith("?flaky") && flakes++ === 0) response.writeHead(503).end();
    else response.setHeader("content-type", "application/json").end('{"id":"re_1"}');
  });
  return { ...upstream, arrived: () => arrived.splice(0) };
}

/** The pending question that holds these words anywhere. */
export function questionAbout(client: Client, words: string): Promise<Approval> {
  return until(async () => (await client.approvals.list({})).find((each) => JSON.stringify(each).includes(words)));
}

export function approvalOf({ body }: Pick<Answer, "body">): string {
  return (body as { approval: string }).approval;
}
