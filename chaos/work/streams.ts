import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, credentials, Metadata, type StatusObject, status } from "@grpc/grpc-js";
import { TALK } from "../fleet/chat.ts";
import { type Fleet, REPLY_MS } from "../fleet/fleet.ts";
import type { Name } from "../fleet/names.ts";

export const CHAT = "chat";
const MESSAGES_A_STREAM = 8;
const BETWEEN_MESSAGES_MS = 250;
/** A socket of its own, since a channel that has lost its gateway fails calls for a while after that is back. */
const CHANNEL = { "grpc.use_local_subchannel_pool": 1, "grpc.enable_http_proxy": 0, "grpc.enable_channelz": 0 };

/** One gRPC stream. Rejects unless it ends with OK, and each message was answered once and in order. */
export async function talk(fleet: Fleet, gateway: Name): Promise<void> {
  const client = new Client(new URL(fleet.urlAt(gateway, "/")).host, credentials.createInsecure(), CHANNEL);
  const metadata = Metadata.fromHttp2Headers({ authorization: `Bearer ${fleet.credentials.tokens.shop}@${CHAT}` });
  const options = { deadline: Date.now() + REPLY_MS };
  const stream = client.makeBidiStreamRequest(TALK.path, TALK.requestSerialize, String, metadata, options);
  const answers: string[] = [];
  stream.on("data", (answer) => answers.push(answer)).on("error", () => {});
  const ended = new Promise<StatusObject>((resolve) => stream.on("status", resolve));

  const messages = Array.from({ length: MESSAGES_A_STREAM }, () => randomUUID());
  for (const message of messages) {
    stream.write(message);
    if (await Promise.race([sleep(BETWEEN_MESSAGES_MS), ended])) break;
  }
  stream.end();
  const { code, details, metadata: trailers } = await ended;
  client.close();

  fleet.inspect(`a gRPC stream through ${gateway}`, JSON.stringify([answers, details, trailers]));
  if (code !== status.OK) throw new Error(`${status[code]}: ${details}`);
  if (answers.map((answer) => answer.split(" ")[0]).join() !== messages.join())
    throw new Error(`OK, but its ${answers.length} answers are not those to its ${messages.length} messages`);
}
