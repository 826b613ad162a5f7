import type { RefusedRequest } from "../../access/ended-tokens.ts";
import type { Outbox } from "../../mesh/outbox.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import { type Fault, statusOfFault } from "../http/fault.ts";
import { joinTarget, splitTarget, withoutValues } from "../http/query.ts";
import type { InboundRequest } from "../http/request.ts";
import type { GatewayMetrics } from "./metrics.ts";

export const MAX_LOGGED_PATH_LENGTH = 2048;

const VERDICT_BY_CODE: Partial<Record<Fault["code"], TrafficRecord["verdict"]>> = {
  denied: "denied",
  approval_required: "denied",
  rate_limited: "limited",
  overloaded: "limited",
  invalid: "invalid",
  too_large: "invalid",
};

/** Who asked, as a record names them. */
export type Attribution = Readonly<
  Pick<
    TrafficRecord,
    "workspace" | "caller" | "tokenId" | "subject" | "module" | "sender" | "workflow" | "run" | "step"
  >
>;

export function loggedPath(path: string, query: string | undefined): string {
  return joinTarget(path || "/", query && withoutValues(query)).slice(0, MAX_LOGGED_PATH_LENGTH);
}

/** Of a request that was refused before it was routed. */
export function refusedRequestOf({ id, client, method, target }: InboundRequest, status: number): RefusedRequest {
  const asked = { requestId: id, client, method, status };
  if (target.startsWith("/")) return { ...asked, path: loggedPath(...splitTarget(target)) };
  const url = URL.parse(method === "CONNECT" ? `https://${target}` : target);
  if (!url) return asked;
  const port = Number(url.port || (url.protocol === "https:" ? 443 : 80));
  return { ...asked, host: url.hostname.slice(0, MAX_LOGGED_PATH_LENGTH), port };
}

/** A reply that had begun keeps its status. */
export function noteFault(record: TrafficRecord, fault: Fault): void {
  record.status ||= statusOfFault(fault);
  record.code = fault.code;
  record.detail = fault.detail;
  record.verdict = VERDICT_BY_CODE[fault.code] ?? record.verdict;
  record.rule = fault.rule ?? record.rule;
  record.address = fault.address ?? record.address;
  if (fault.approval) record.approval = fault.approval;
  if (fault.refusedModel) Object.assign(record, { refusedModel: fault.refusedModel, refusedBy: fault.refusedBy });
  if (fault.addresses) record.addresses = [...fault.addresses];
}

/** Makes each request's record, and counts and logs it when the request ends. */
export class TrafficLog {
  /** The share of uneventful requests that is logged. */
  sample = 1;
  readonly #gateway: string;
  readonly #outbox: Outbox;
  readonly #metrics: GatewayMetrics;
  #clock = { ms: 0, text: "" };

  constructor(gateway: string, outbox: Outbox, metrics: GatewayMetrics) {
    this.#gateway = gateway;
    this.#outbox = outbox;
    this.#metrics = metrics;
  }

  newRecord({ id, client, method, tunnel }: InboundRequest, who: Attribution, arrivedAt: number): TrafficRecord {
    // Every usual field is named here so that all records share one shape, which keeps them quick to write.
    const record: TrafficRecord = {
      requestId: id,
      at: this.#timeOf(arrivedAt),
      gateway: this.#gateway,
      workspace: who.workspace,
      caller: who.caller,
      tokenId: who.tokenId,
      client,
      connection: undefined,
      method,
      host: undefined,
      port: undefined,
      basePath: undefined,
      path: undefined,
      address: undefined,
      verdict: "allowed",
      rule: undefined,
      status: 0,
      code: undefined,
      detail: undefined,
      requestBytes: 0,
      replyBytes: 0,
      headersMs: undefined,
      totalMs: 0,
    };
    if (who.subject !== undefined) record.subject = who.subject;
    if (tunnel) record.tunnel = tunnel.id;
    const { module, sender, workflow, run, step } = who;
    return module === undefined ? record : Object.assign(record, { module, sender, workflow, run, step });
  }

  /** For a 403, the promise resolves when its record is on disk. A `patient` one forces no write of its own. */
  add(record: TrafficRecord, patient: boolean): Promise<void> | undefined {
    this.#metrics.count(record);
    if (record.verdict === "denied") return this.#outbox.addDurably("refusals", record, { patient });

    const uneventful = record.verdict === "allowed" && record.code === undefined && !record.masked && !record.approval;
    if (uneventful && this.sample < 1) {
      if (Math.random() >= this.sample) return undefined;
      record.sample = this.sample;
    }
    this.#outbox.add(record.verdict === "reported" ? "refusals" : "traffic", record);
    return undefined;
  }

  #timeOf(moment: number): string {
    const ms = Date.now() - Math.floor(performance.now() - moment);
    if (ms !== this.#clock.ms) this.#clock = { ms, text: new Date(ms).toISOString() };
    return this.#clock.text;
  }
}
