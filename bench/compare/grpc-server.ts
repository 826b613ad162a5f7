/** The upstream of the `grpc` suite. Over TLS, it answers each call that holds the key with one message of 1 KB. */
import { readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { KiB } from "../../proto/units.ts";
import { grpcMessage } from "./grpc-load.ts";

const [key, certFile = "", keyFile = ""] = process.argv.slice(2);
const REPLY = grpcMessage(KiB);

const server = createSecureServer({ cert: readFileSync(certFile), key: readFileSync(keyFile) });
server.on("stream", (stream, { authorization }) => {
  const status = authorization === `Bearer ${key}` ? "0" : "16";
  stream.on("error", () => {}).on("wantTrailers", () => stream.sendTrailers({ "grpc-status": status }));
  stream.resume().on("end", () => {
    if (stream.closed) return;
    stream.respond({ "content-type": "application/grpc" }, { waitForTrailers: true });
    stream.end(REPLY);
  });
});
server.listen({ host: "127.0.0.1", port: 0 }, () => {
  console.log(JSON.stringify({ port: (server.address() as AddressInfo).port }));
});
