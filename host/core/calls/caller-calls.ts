import type { Directory, Identity } from "../../../access/directory.ts";
import { type Enrolled, Roster } from "../../../platform/roster.ts";
import { Aborter } from "../../../platform/signal.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { Json, JsonObject } from "../../../proto/module/json.ts";
import { callerPrincipal } from "../auth/principal.ts";
import type { Calls } from "./calls.ts";
import type { CallChain, ChainedCall } from "./chain.ts";

export interface CallerCall {
  readonly identity: Identity;
  readonly workspace: string;
  readonly requestId: string;
  readonly client: string;
  readonly trace?: CallChain["trace"];
  readonly tool: string;
  readonly input: Json;
  readonly timeoutMs: number;
  readonly idempotencyKey?: string | undefined;
  readonly onLog?: CallChain["onLog"];
  readonly onProgress?: ChainedCall["onProgress"];
  /** Calls back if whoever asked goes away. */
  onLeave(listener: () => void): void;
}

interface OpenCall extends Enrolled {
  readonly tokenId: string | undefined;
  readonly signal: Aborter;
}

/** The calls that callers begin, which end when the caller leaves, or its token is withdrawn. */
export class CallerCalls {
  readonly #calls: Calls;
  readonly #directory: Directory;
  readonly #open = new Roster<OpenCall>();

  constructor(calls: Calls, directory: Directory) {
    this.#calls = calls;
    this.#directory = directory;
  }

  async call({
    identity: { caller, tokenId },
    timeoutMs,
    onLeave,
    workspace,
    requestId,
    client,
    trace,
    onLog,
    onProgress,
    tool,
    input,
    idempotencyKey,
  }: CallerCall): Promise<JsonObject> {
    const signal = new Aborter();
    const open = { slot: 0, tokenId, signal };
    onLeave(() => signal.abort());
    this.#open.add(open);
    try {
      const chain = {
        requestId,
        workspace,
        caller: caller.name,
        tokenId,
        client,
        trace,
        deadline: Date.now() + timeoutMs,
        depth: 0,
        signal,
        onLog,
      };
      const call = { id: requestId, principal: callerPrincipal(caller), tool, input, idempotencyKey, onProgress };
      return await this.#calls.call(chain, call);
    } catch (error) {
      throw signal.reason instanceof PcxError ? signal.reason : error;
    } finally {
      this.#open.delete(open);
    }
  }

  /** Call when the configuration or the deny file has changed. */
  endRevoked(): void {
    for (const { tokenId, signal } of this.#open) {
      if (tokenId === undefined || this.#directory.recheck(tokenId)?.disabled === false) continue;
      signal.abort(
        new PcxError(
          "denied",
          `denied: token ${tokenId} was revoked or put in the deny file, or its caller disabled, while this call was open`,
        ),
      );
    }
  }
}
