import type { FastifyInstance } from "fastify";
import { lazy } from "../../platform/descriptors.ts";
import { PcxError } from "../../proto/failure.ts";

const loadSend = lazy(() => import("@fastify/send"));

export const CONSOLE_ROOT = "/console/";

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self' data:",
  "font-src 'self'",
  "connect-src 'self'",
  "form-action 'self'",
  "base-uri 'none'",
  "frame-ancestors 'none'",
].join("; ");

const HEADERS = {
  "content-security-policy": POLICY,
  "cross-origin-opener-policy": "same-origin",
  "referrer-policy": "same-origin",
};

/** Names no parent folder and no hidden file. */
const ASSET = /^assets(\/[\w-][\w.-]*)+$/;

/** The console's files, from the folder that holds `index.html` and `assets/`. They are the same for everyone. */
export function serveConsole(server: FastifyInstance, folder: string): void {
  for (const path of ["/", CONSOLE_ROOT.slice(0, -1)]) server.get(path, (_, reply) => reply.redirect(CONSOLE_ROOT));

  server.get<{ Params: { "*": string } }>(`${CONSOLE_ROOT}*`, async (request, reply) => {
    const path = request.params["*"];
    const isAsset = ASSET.test(path);
    const { send } = await loadSend();
    // An asset's name holds its hash. Any other path is a view, which the page itself draws.
    const sent = await send(request.raw, isAsset ? path : "index.html", { root: folder, lastModified: false });
    if (sent.type !== "file") {
      throw isAsset
        ? new PcxError("not_found", `the console has no ${path}; reload the page`)
        : new PcxError("unavailable", "this pcx was built without its console; run `npm run build`");
    }
    const caching = { "cache-control": isAsset ? "public, max-age=31536000, immutable" : "no-store" };
    return reply
      .status(sent.statusCode)
      .headers({ ...sent.headers, ...HEADERS, ...caching })
      .send(sent.stream);
  });
}
