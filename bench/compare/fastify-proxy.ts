/** A program: @fastify/http-proxy with its defaults, adding the key. */
import { readFileSync } from "node:fs";
import proxy from "@fastify/http-proxy";
import fastify from "fastify";

const [port, upstream = "", key, ca = ""] = process.argv.slice(2);

await fastify()
  .register(proxy, {
    upstream,
    undici: { connect: { ca: readFileSync(ca), rejectUnauthorized: true } },
    replyOptions: { rewriteRequestHeaders: (_, headers) => ({ ...headers, authorization: `Bearer ${key}` }) },
  })
  .listen({ host: "127.0.0.1", port: Number(port) });
