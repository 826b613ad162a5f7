import { GuardError } from "../../netguard/error.ts";
import { type Failure, failureOf, messageOf, PcxError, statusOf } from "../../proto/failure.ts";
import type { GrpcStatus } from "../../proto/telemetry/grpc.ts";

/** Why the gateway ended a request itself. */
export interface Fault extends Failure {
  /** What decided, for the log. */
  readonly rule?: string;
  readonly address?: string;
  readonly addresses?: readonly string[];
  readonly refusedModel?: string;
  readonly refusedBy?: "sender" | "connection";
  readonly retryAfterSeconds?: number;
  /** pcx has tried all that it could, so an SDK should not try again. */
  readonly isFinal?: boolean;
  /** Where HTTP has a more exact status than the code's own. */
  readonly status?: number;
  /** Where gRPC has. */
  readonly grpcStatus?: GrpcStatus;
  /** On an `aws` connection: the service whose form of error the caller can read. */
  readonly awsService?: string;
}

export function statusOfFault({ status, code }: Fault): number {
  return status ?? statusOf(code);
}

/** A fault on its way through promises. */
export class FaultError extends PcxError {
  readonly fault: Fault;

  constructor(fault: Fault) {
    super(fault.code, fault.detail);
    this.fault = fault;
  }
}

export function denied(rule: string, why: string): Fault {
  return { code: "denied", rule, detail: `denied: ${why}` };
}

export function invalid(detail: string): Fault {
  return { code: "invalid", detail };
}

/** Reads an error that was thrown inside the gateway. */
export function thrownFault(error: unknown): Fault {
  return error instanceof FaultError ? error.fault : failureOf(error);
}

/** Reads an error that was met on the way to `host`. */
export function faultOf(error: unknown, host: string): Fault {
  if (error instanceof PcxError) return thrownFault(error);
  if (error instanceof GuardError) {
    const { code, message, reason, address, addresses } = error;
    if (code !== "denied") return { code, detail: message, address };
    return { code, detail: message, rule: `address: ${reason}`, address, addresses };
  }
  return {
    code: "upstream_failed",
    detail: `${host} gave no whole reply (${messageOf(error)}); it may have acted on the request, so check before sending it again`,
  };
}
