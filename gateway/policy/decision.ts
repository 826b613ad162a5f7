import type { Confirm } from "../../access/confirm-rules.ts";
import type { Fault } from "../http/fault.ts";
import type { Limit } from "../limits/limit.ts";
import type { Timeouts } from "../limits/timeouts.ts";
import type { Destination } from "../upstream/destination.ts";
import type { Connection } from "./connection.ts";

/** The rules allow the request. The address guard still has its say, when a socket is dialled. */
export interface Permit {
  readonly allow: true;
  readonly rule: string;
  /** Under `mode: report`: the refusal that was not given. */
  readonly wouldRefuse?: string | undefined;
  /** It is sent only after a person's yes. */
  readonly confirm?: Confirm | undefined;
  /** A POST to a path that a `confirm` rule has, with whatever method. */
  readonly refusesMethodInForm?: boolean | undefined;
  readonly destination: Destination;
  readonly connection?: Connection;
  /** The sender's list, which narrows a provider connection. */
  readonly models?: readonly string[] | undefined;
  readonly limits: readonly Limit[];
  readonly timeouts: Timeouts;
}

export interface Refusal {
  readonly allow: false;
  readonly fault: Fault;
  readonly destination?: Destination | undefined;
  /** Only if the sender has the connection, so that no other learns anything of it. */
  readonly connection?: Connection | undefined;
}

/** Takes a permit back. */
export function overrule({ destination, connection }: Permit, fault: Fault): Refusal {
  return { allow: false, fault, destination, connection };
}

export type Decision = Permit | Refusal;
