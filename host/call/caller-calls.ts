import type { Directory } from "../../access/directory.ts";
import { PcxError } from "../../proto/failure.ts";
import type { Json, JsonObject } from "../../proto/module/json.ts";
import type { Principal } from "../principal.ts";
import type { Calls } from "./calls.ts";
import type { Chain } from "./chain.ts";
import { callerParty } from "./party.ts";

export interface CallerCall {
  readonly principal: Principal;
  readonly workspace: string;
  readonly requestId: string;
  readonly client: string;
  readonly trace?: Chain["trace"];
  readonly tool: string;
  readonly input: Json;
  readonly timeoutMs: number;
  readonly idempotencyKey?: string | undefined;
  readonly onLog?: Chain["onLog"];
  /** Calls back if whoever asked goes away. */
  onLeave(listener: () => void): void;
}

/** The calls that callers begin, which end when the caller leaves, or its token is withdrawn. */
export class CallerCalls {
  readonly #calls: Calls;
  readonly #directory: Directory;
  readonly #tokenIds = new Map<AbortController, string>();

  constructor(calls: Calls, directory: Directory) {
    this.#calls = calls;
    this.#directory = directory;
  }

  async call({
    principal: { caller, tokenId },
    timeoutMs,
    onLeave,
    workspace,
    requestId,
    client,
    trace,
    onLog,
    ...asked
  }: CallerCall): Promise<JsonObject> {
    const ending = new AbortController();
    const { signal } = ending;
    onLeave(() => ending.abort());
    if (tokenId !== undefined) this.#tokenIds.set(ending, tokenId);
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
      return await this.#calls.call(chain, { ...asked, id: requestId, party: callerParty(caller) });
    } catch (error) {
      throw signal.reason instanceof PcxError ? signal.reason : error;
    } finally {
      this.#tokenIds.delete(ending);
    }
  }

  /** Call when the configuration has changed. */
  endWithdrawn(): void {
    for (const [ending, tokenId] of this.#tokenIds) {
      if (this.#directory.recheck(tokenId)?.disabled === false) continue;
      ending.abort(
        new PcxError(
          "denied",
          `denied: token ${tokenId} was revoked, or its caller disabled, while this call was open`,
        ),
      );
    }
  }
}
