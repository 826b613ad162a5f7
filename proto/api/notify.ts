/** Notify rules, as the API shows them: never with a path. */
import { z } from "zod";
import { EVENT_NAMES } from "../events.ts";

const Rule = z.object({
  on: z.array(z.enum(EVENT_NAMES)).readonly(),
  connection: z.string(),
  to: z.array(z.string()).readonly().optional(),
});

export const NotifyStatus = Rule.extend({
  waiting: z.number().describe("Events that have not been delivered yet."),
  since: z.string().optional().describe("When the oldest of those happened."),
  failure: z.string().optional().describe("Why the last attempt failed."),
});
export type NotifyStatus = z.infer<typeof NotifyStatus>;

export const NotifyTest = Rule.extend({
  delivered: z.boolean(),
  failure: z.string().optional(),
});
export type NotifyTest = z.infer<typeof NotifyTest>;
