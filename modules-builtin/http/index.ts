import { type Context, Effect, Module, ModuleError } from "../../bindings/typescript/index.ts";
import { type HttpAsk, type HttpOutcome, type HttpPort, retryAfterIn } from "../../proto/module/http-port.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import { askOf, type HttpRequest } from "./ask.ts";
import { nextLink } from "./next-link.ts";
import { redirected } from "./redirect.ts";
import { contentOf, headersOf } from "./response.ts";

export const MAX_REDIRECTS = 20;
const QUOTED_BYTES = 500;
/** High enough that the gateway's own limits always apply first. */
const CONCURRENCY = 20_000;

export function createHttpModule(port: HttpPort): Module {
  async function send(ctx: Context, ask: HttpAsk): Promise<Required<HttpOutcome>> {
    const { record, reply } = await port.send(ctx, ask);
    const { method, connection, host, path, address, verdict, rule, status, code = "internal", detail = "" } = record;
    const fields = { method, connection, host, path, address, verdict, rule, status };
    if (reply) {
      ctx.log(`${describe(record)} answered ${status}`, { ...fields, ...retryAfterIn(reply.headers) });
      return { record, reply };
    }
    ctx.log.warn(detail, fields);
    const mayHaveActed = code === "upstream_failed" && method !== "GET" && method !== "HEAD";
    throw new ModuleError(mayHaveActed ? "outcome_unknown" : code, detail);
  }

  async function request(ctx: Context, asked: HttpRequest): Promise<object> {
    if (asked.redirects > MAX_REDIRECTS)
      throw new ModuleError("invalid", `http.request: "redirects" is at most ${MAX_REDIRECTS}`);
    let ask = askOf(asked);
    for (let followed = 0; ; followed++) {
      const { record, reply } = await send(ctx, ask);
      const { status, body } = reply;
      const headers = headersOf(reply.headers);
      const next = asked.redirects > 0 && redirected(ask, status, headers.location);
      if (next && followed < asked.redirects) ask = next;
      else if (next)
        throw new ModuleError(
          "upstream_failed",
          `${describe(record)} still redirects after ${followed}; raise "redirects"`,
        );
      else if (status < 400 || asked.accept.includes(status))
        return { status, headers, ...contentOf(body, headers["content-type"]), next: nextLink(ask, headers.link) };
      else {
        const quoted = body.length > 0 ? `: ${body.toString("utf8", 0, QUOTED_BYTES).trim()}` : "";
        const unlisted = asked.accept.length > 0 ? `, which "accept" does not list` : "";
        throw new ModuleError("upstream_failed", `${describe(record)} answered ${status}${unlisted}${quoted}`);
      }
    }
  }

  return new Module({
    id: "post-cortex.http",
    version: "1.0.0",
    description: "Calls outside APIs, through connections that keep the keys.",
    proto: new URL("proto/http.proto", import.meta.url),
    grants: { network: ["*"] },
    concurrency: CONCURRENCY,
  }).tool(
    "/pcx.http.v1.Http/Request",
    { effect: Effect.EXTERNAL, reach: ["connection", "url", "method", "path"] },
    request,
  );
}

function describe({ method, connection, host, path }: TrafficRecord): string {
  return connection === undefined ? `${method} ${host}${path}` : `${method} ${path} on ${connection}`;
}
