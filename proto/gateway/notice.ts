/** Has a gateway send one notice by a notify rule. The gateway opens the rule's path itself, so it never crosses NATS. */
export interface NoticeRequest {
  readonly op: "notice";
  readonly workspace: string;
  readonly rule: string;
  readonly timeoutMs: number;
  readonly message:
    | { readonly id: string; readonly json: string }
    | { readonly to: readonly string[]; readonly subject: string; readonly text: string };
}

export interface NoticeOutcome {
  /** Absent if all of it was delivered. */
  readonly failure?: string | undefined;
  /** The receiver's Retry-After header. */
  readonly retryAfter?: string | undefined;
  /** Set if a mail reached some of its recipients, and not these. */
  readonly missed?: readonly string[] | undefined;
}
