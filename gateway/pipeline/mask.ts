import { hasGrpcType } from "../http/grpc.ts";
import { firstHeaderValue } from "../http/headers.ts";
import { GrpcReply } from "../masking/grpc-reply.ts";
import { maskedReply } from "../masking/masked-reply.ts";
import type { ReplyStage } from "./stage.ts";

export const mask: ReplyStage = (context, head, { bodies }) => {
  const { masker } = context;
  if (!masker) return undefined;
  const hasMessages =
    context.usesHttp2 &&
    head.status === 200 &&
    hasGrpcType(head.headers) &&
    firstHeaderValue(head.headers, "content-encoding") === undefined;
  return hasMessages
    ? new GrpcReply(context, masker, (bytes) => bodies.reserve(context, bytes))
    : maskedReply(context, masker, head, context.readsEvents);
};
