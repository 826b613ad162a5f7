/** A gRPC API with one method, which streams text both ways. */
import { promisify } from "node:util";
import { Metadata, type MethodDefinition, Server, ServerCredentials, type ServerDuplexStream } from "@grpc/grpc-js";
import type { Certificate } from "../../testkit/openssl.ts";
import { PUBLIC_ADDRESS } from "./network.ts";

export const CHAT_PORT = 8443;

const encode = (text: string): Buffer => Buffer.from(text);

export const TALK: MethodDefinition<string, string> = {
  path: "/chaos.Chat/Talk",
  requestStream: true,
  responseStream: true,
  requestSerialize: encode,
  requestDeserialize: String,
  responseSerialize: encode,
  responseDeserialize: String,
};

/** It answers each message with that message and the key, and quotes the key in its trailers too. */
export async function serveChat({ cert, key }: Certificate, secret: string): Promise<void> {
  function talk(call: ServerDuplexStream<string, string>): void {
    const shown = String(call.metadata.get("authorization"));
    if (shown !== `Bearer ${secret}`) {
      call.emit("error", new Error("that is not the key"));
      return;
    }
    call.on("data", (text) => call.write(`${text} ${shown}`));
    call.on("end", () => call.end(Metadata.fromHttp2Headers({ shown })));
  }
  const server = new Server({ "grpc.enable_channelz": 0 });
  server.addService({ talk: TALK }, { talk });
  const credentials = ServerCredentials.createSsl(null, [{ cert_chain: encode(cert), private_key: encode(key) }]);
  await promisify(server.bindAsync.bind(server))(`${PUBLIC_ADDRESS}:${CHAT_PORT}`, credentials);
}
