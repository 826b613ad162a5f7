import { Socket } from "node:net";
import {
  type ServerInterceptingCallInterface as Call,
  Server,
  ServerCredentials,
  type ServerDuplexStream,
  ServerInterceptingCall,
} from "@grpc/grpc-js";
import {
  decodeFrame,
  encodeFrame,
  type Frame,
  MAX_FRAME_BYTES,
  MODULE_SOCKET_FD,
  SERVE_PATH,
} from "../../proto/module/frames.ts";
import { MiB } from "../../proto/units.ts";
import { collectGarbage, isLarge, noteLargeSend, tidyAround } from "./large-messages.ts";
import { FrameServer } from "./session.ts";
import type { Toolbox } from "./toolbox.ts";
import { ThreadPool } from "./workers.ts";

type Stream = ServerDuplexStream<Frame, Buffer>;
type Printer = { readonly _handle?: { setBlocking?(blocking: boolean): void } };

/** Serves module.proto until the node agent hangs up, and then ends the process. */
export function serve(toolbox: Toolbox, program: string, workers: number): void {
  const socket = inheritedSocket().on("close", () => process.exit());
  // Otherwise Node queues what is printed: a flood would fill the module's memory, and last words would be lost.
  for (const stream of [process.stdout, process.stderr]) (stream as Printer)._handle?.setBlocking?.(true);
  // A stream sends one message for each turn of the event loop. The call beneath it sends all that it has at once.
  let call: Call;
  const server = new Server({
    interceptors: [(_, beneath) => (call = new ServerInterceptingCall(beneath))],
    "grpc.max_receive_message_length": MAX_FRAME_BYTES,
    "grpc.enable_channelz": 0,
    "grpc-node.flow_control_window": 4 * MiB,
  });
  const onStream = (stream: Stream): void => {
    const send = (frame: Frame): void => write(call, frame);
    const handlers = workers > 0 ? new ThreadPool(program, workers, send) : new FrameServer(toolbox, send);
    stream.on("end", () => process.exit());
    stream.on("data", (frame: Frame) => handlers.receive(tidyAround(frame)));
    send({ id: 0, declaration: JSON.stringify(toolbox.declare()) });
  };
  server.register(SERVE_PATH, onStream, (bytes: Buffer) => bytes, decodeFrame, "bidi");
  server.createConnectionInjector(ServerCredentials.createInsecure()).injectConnection(socket);
}

function inheritedSocket(): Socket {
  try {
    return new Socket({ fd: MODULE_SOCKET_FD });
  } catch (cause) {
    throw new Error("a module is started by pcx: install it, or name its folder under modules: in pcx.yaml", { cause });
  }
}

function write(call: Call, frame: Frame): void {
  const large = isLarge(frame);
  if (large) collectGarbage();
  // Encoded here, so that a value which cannot be sent fails its own call and not the stream.
  const bytes = encodeFrame(frame);
  if (large) noteLargeSend(new Promise<void>((resolve) => call.sendMessage(bytes, resolve)));
  else call.sendMessage(bytes, () => {});
}
