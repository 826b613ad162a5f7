/** A grpc-js server and client of the service `shop.Orders`, whose messages are plain text. */
import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import type { Certificate } from "./certificates.ts";
import { atEnd } from "./lifetime.ts";
import { LOOPBACK } from "./upstream.ts";

const encode = (text: string): Buffer => Buffer.from(text);

function method(name: string, requestStream: boolean, responseStream: boolean): grpc.MethodDefinition<string, string> {
  const codecs = { requestSerialize: encode, responseSerialize: encode };
  const decoders = { requestDeserialize: String, responseDeserialize: String };
  return { path: `/shop.Orders/${name}`, requestStream, responseStream, ...codecs, ...decoders };
}

export const ORDERS = {
  get: method("Get", false, false),
  delete: method("Delete", false, false),
  list: method("List", false, true),
  upload: method("Upload", true, false),
  chat: method("Chat", true, true),
  /** The server leaves it to the test. */
  hold: method("Hold", true, true),
};

type ServerCall = grpc.ServerDuplexStream<string, string>;

export interface GrpcUpstream {
  readonly port: number;
  readonly connection: { url: string; private: string[] };
  /** Each call's metadata. */
  readonly seen: grpc.Metadata[];
  readonly held: ServerCall[];
}

export function metadataOf(fields: Record<string, string | Buffer>): grpc.Metadata {
  const metadata = new grpc.Metadata();
  for (const [name, value] of Object.entries(fields)) metadata.set(name, value);
  return metadata;
}

/** `Get` echoes, `List` counts up to a number, `Upload` joins what it is sent, and `Chat` answers each message. */
export async function startGrpcUpstream(tls?: Certificate, options: grpc.ServerOptions = {}): Promise<GrpcUpstream> {
  const seen: grpc.Metadata[] = [];
  const held: ServerCall[] = [];
  const echo: grpc.handleUnaryCall<string, string> = (call, done) =>
    done(null, call.request, metadataOf({ cost: "7" }));
  const handlers = {
    get: echo,
    delete: echo,
    list(call: grpc.ServerWritableStream<string, string>): void {
      for (let count = 1; count <= Number(call.request); count++) call.write(String(count));
      call.end();
    },
    upload(call: grpc.ServerReadableStream<string, string>, done: grpc.sendUnaryData<string>): void {
      const parts: string[] = [];
      call.on("data", (part) => parts.push(part)).on("end", () => done(null, parts.join("")));
    },
    chat: (call: ServerCall) => call.on("data", (text) => call.write(`${text}!`)).on("end", () => call.end()),
    hold: (call: ServerCall) => held.push(call),
  };
  const server = new grpc.Server(options);
  const noting = Object.entries(handlers).map(([name, handler]) => [
    name,
    (call: ServerCall, done: never) => {
      seen.push(call.metadata);
      handler(call as never, done);
    },
  ]);
  server.addService(ORDERS, Object.fromEntries(noting));
  const credentials = tls
    ? grpc.ServerCredentials.createSsl(null, [{ cert_chain: encode(tls.cert), private_key: encode(tls.key) }])
    : grpc.ServerCredentials.createInsecure();
  const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", credentials);
  atEnd(() => server.forceShutdown());
  return { port, seen, held, connection: { url: `${tls ? "https" : "http"}://127.0.0.1:${port}`, private: LOOPBACK } };
}

interface Ended {
  readonly status: string;
  readonly details: string;
  readonly trailers: grpc.Metadata;
  readonly messages: string[];
}

interface Call {
  readonly stream: grpc.ClientDuplexStream<string, string>;
  readonly messages: string[];
  readonly ended: Promise<Ended>;
}

export interface GrpcClient {
  /** Any kind of call looks like this on the wire. */
  open(name: keyof typeof ORDERS, options?: grpc.CallOptions & { metadata?: grpc.Metadata }): Call;
  call(name: keyof typeof ORDERS, ...messages: string[]): Promise<Ended>;
}

/** It shows `key` on each call, and has a socket of its own. */
export function grpcClient(url: string, key: string, channel: grpc.ChannelOptions = {}): GrpcClient {
  const options = { "grpc.use_local_subchannel_pool": 1, "grpc.enable_http_proxy": 0, ...channel };
  const client = new grpc.Client(new URL(url).host, grpc.credentials.createInsecure(), options);
  atEnd(() => client.close());
  const open: GrpcClient["open"] = (name, { metadata = new grpc.Metadata(), ...rest } = {}) => {
    metadata.set("authorization", `Bearer ${key}`);
    const stream = client.makeBidiStreamRequest(ORDERS[name].path, encode, String, metadata, rest);
    const messages: string[] = [];
    stream.on("data", (message) => messages.push(message)).on("error", () => {});
    const ended = new Promise<Ended>((resolve) =>
      stream.on("status", ({ code, details, metadata: trailers }) =>
        setImmediate(resolve, { status: grpc.status[code] as string, details, trailers, messages }),
      ),
    );
    return { stream, messages, ended };
  };
  return {
    open,
    call(name, ...messages) {
      const { stream, ended } = open(name);
      for (const message of messages) stream.write(message);
      stream.end();
      return ended;
    },
  };
}
