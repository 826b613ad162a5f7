/** gRPC's statuses, each at the index of its number. */
export const GRPC_STATUSES = [
  ...["OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS"],
  ...["PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED"],
  ...["INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED"],
] as const;

export type GrpcStatus = (typeof GRPC_STATUSES)[number];

/** Whether the status says what a 5xx does. A deadline is the caller's choice, so passing it does not count. */
export function isServerError(status: GrpcStatus | undefined): boolean {
  return status === "UNAVAILABLE" || status === "INTERNAL" || status === "UNKNOWN" || status === "DATA_LOSS";
}
