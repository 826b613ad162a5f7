import { z } from "zod";
import { numeric, PositiveWait, Rate, Wait } from "../fields.ts";

export const Limits = z.strictObject({
  rate: Rate.optional().describe("Requests in a period. A burst of one second's worth is allowed."),
  concurrency: numeric(z.int().min(1)).optional().describe("Requests open at once."),
  queue: Wait.optional().describe("How long a request waits for rate or concurrency before 429. Default 1s."),
  timeout: PositiveWait.optional().describe("The wait for the reply's headers. Default 10min."),
  idle: PositiveWait.optional().describe("The longest silence between bytes. Default 10min."),
  connect: PositiveWait.optional().describe("The time for lookup, connection and TLS handshake. Default 10s."),
});
export type Limits = z.infer<typeof Limits>;

export const Breaker = z.strictObject({
  failures: numeric(z.int().min(1)).optional().describe("How many in a row open the circuit. Default 5."),
  pause: PositiveWait.optional().describe("How long it then refuses before it lets one request try. Default 10s."),
});
export type Breaker = z.infer<typeof Breaker>;
