/** The inputs of HTTP/2 and gRPC, and others that a gateway parses or signs. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect, createServer, type OutgoingHttpHeaders, type ServerHttp2Stream } from "node:http2";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { KiB, MiB } from "../../../proto/units.ts";
import { HEADERS } from "../../pcx.ts";
import { grpcMessage } from "../grpc-load.ts";
import { expectSame, type Input, type Subject, times } from "./input.ts";
import { KEY } from "./servers.ts";

const REQUESTS = 50;
const STREAMS_A_SOCKET = 100;
const GRPC = { "content-type": "application/grpc" };
const ROOMY = { maxHeaderListPairs: 2000, maxSessionMemory: 1000 };

/** Gives the path of a new connection to an HTTP/2 upstream that answers so. */
async function connectTo(
  { owner }: Subject,
  answer: (stream: ServerHttp2Stream) => unknown,
  auth?: object,
): Promise<string> {
  const server = createServer(ROOMY).on("stream", (stream) => answer(stream.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const { port } = server.address() as AddressInfo;
  const terms = { private: ["127.0.0.1/32"], http2: true, auth: { type: "bearer" as const, token: KEY } };
  await owner.connections.create({ name: `h2-${port}`, url: `http://127.0.0.1:${port}`, ...terms, ...auth });
  return `/c/h2-${port}/shop.Orders/Get`;
}

/** Sends so many requests at once, and gives the bytes of all their replies. */
async function post({ gateway }: Subject, count: number, fields: OutgoingHttpHeaders, body?: Buffer): Promise<number> {
  const sessions = times(Math.ceil(count / STREAMS_A_SOCKET), () => connect(gateway, ROOMY).on("error", () => {}));
  const sending = sessions.flatMap((session, at) =>
    times(Math.min(STREAMS_A_SOCKET, count - at * STREAMS_A_SOCKET), async () => {
      const stream = session.request({ ":method": "POST", ...HEADERS, ...fields }).end(body);
      expectSame((await once(stream, "response"))[0][":status"], 200);
      return (await buffer(stream)).length;
    }),
  );
  try {
    return (await Promise.all(sending)).reduce((sum, bytes) => sum + bytes, 0);
  } finally {
    for (const session of sessions) session.destroy();
  }
}

function replyInGrpc(stream: ServerHttp2Stream, messages: Buffer, fields?: OutgoingHttpHeaders): void {
  stream.resume().respond({ ...GRPC, ...fields }, { waitForTrailers: true });
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" })).end(messages);
}

function grpcReply(messagesOf: (size: number) => Buffer, fields?: OutgoingHttpHeaders): Input["prepare"] {
  return async (subject, size) => {
    const messages = messagesOf(size);
    const path = await connectTo(subject, (stream) => replyInGrpc(stream, messages, fields));
    return async () => expectSame(await post(subject, 1, { ":path": path, ...GRPC }), messages.length);
  };
}

function compressedMessage(megabytes: number): Buffer {
  const compressed = gzipSync(randomBytes((megabytes * MiB) / 2).toString("hex"));
  const message = grpcMessage(compressed.length).fill(1, 0, 1);
  compressed.copy(message, message.length - compressed.length);
  return message;
}

/** The same fields go up in each request, and come back in each reply. */
function headerFields(fieldsOf: (size: number) => OutgoingHttpHeaders): Input["prepare"] {
  return async (subject, size) => {
    const fields = fieldsOf(size);
    const path = await connectTo(subject, (stream) => {
      stream.resume().respond(fields);
      stream.end(".");
    });
    return async () => expectSame(await post(subject, REQUESTS, { ":path": path, ...fields }), REQUESTS);
  };
}

export const PROTOCOLS: readonly Input[] = [
  {
    title: "gRPC calls that are open at once",
    usual: 100,
    unit: "calls",
    async prepare(subject, size) {
      const [open, message] = [[] as ServerHttp2Stream[], grpcMessage(KiB)];
      const path = await connectTo(subject, (stream) => {
        if (open.push(stream) === size) for (const each of open.splice(0)) replyInGrpc(each, message);
      });
      return async () =>
        expectSame(await post(subject, size, { ":path": path, ...GRPC }, message), size * message.length);
    },
  },
  {
    title: "A gRPC stream, masked",
    usual: 10_000,
    unit: "messages of 100 bytes",
    prepare: grpcReply((size) => Buffer.concat(times(size, () => grpcMessage(100)))),
  },
  {
    title: "A gRPC message in gzip, masked",
    usual: 1,
    unit: "MB",
    prepare: grpcReply(compressedMessage, { "grpc-encoding": "gzip" }),
  },
  {
    title: `An HTTP/2 head, both ways, ${REQUESTS} times`,
    usual: 90,
    unit: "fields",
    prepare: headerFields((size) => Object.fromEntries(times(size, (at) => [`x-${at}`, "value"]))),
  },
  {
    title: `A \`Link\` of quotes that never close, ${REQUESTS} times`,
    usual: 3,
    unit: "KB",
    prepare: headerFields((size) => ({ link: '\\"'.repeat((size * KiB) / 2) })),
  },
  {
    title: "A body that is signed as a webhook",
    usual: 3,
    unit: "MB",
    async prepare(subject, size) {
      const auth = { type: "standard-webhooks", secret: randomBytes(32).toString("base64") };
      const path = await connectTo(subject, async (stream) => stream.end(await buffer(stream)), { auth });
      const body = randomBytes(size * MiB);
      return async () => expectSame(await post(subject, 1, { ":path": path }, body), body.length);
    },
  },
];
