/** The stages of a connection whose secrets are in a secret manager. */
import { KiB } from "../../proto/units.ts";
import { isRefusal } from "../credentials/credential.ts";
import { firstHeaderValue, pairsOf, type RawHeaders } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import { isStream } from "../http/request.ts";
import type { Connection } from "../policy/connection.ts";
import { readWholeBody } from "./body-buffer.ts";
import type { RequestContext } from "./context.ts";
import { sinkAmong, statusForResend } from "./send.ts";
import { type ReplyStage, runStages, type Stage, type StageDeps, TAKEN } from "./stage.ts";

export const MAX_HELD_REFUSAL_BYTES = 64 * KiB;
export const MAX_KEPT_BODY_BYTES = 64 * KiB;

/** Each request gets one more try. */
const lookedEarly = new WeakSet<RequestContext>();

function use(context: RequestContext, connection: Connection): undefined {
  context.permit = { ...context.permit, connection, destination: connection.destination };
  // One that was held, or is sent again, has its headers already, and older secrets may be among them.
  if (!context.headers) return;
  const fixed = new Map(pairsOf(connection.fixedHeaders));
  context.headers = pairsOf(context.headers).flatMap(([name, value]) => [name, fixed.get(name) ?? value]);
}

/** Stage: gives the request its connection with the latest values. */
export const addSecrets: Stage = (context, { secrets }) => {
  const { connection, timeouts } = context.permit;
  if (!connection?.unresolved || context.options.isDryRun) return undefined;
  const resolved = secrets.resolve(connection);
  if (!(resolved instanceof Promise)) return use(context, resolved);
  context.watchdog.expect("secret", timeouts.headersMs);
  return resolved.then((later) => {
    context.watchdog.expect("secret", Infinity);
    return use(context, later);
  });
};

/** Stage: waits for a small body that came after its head, as each does in HTTP/2, so that it can be sent again. */
export const keepSmallBody: Stage = (context, { bodies }) => {
  const { permit, body, request } = context;
  if (!permit.connection?.document.references || !isStream(body)) return undefined;
  const isSmall = Number(firstHeaderValue(request.headers, "content-length")) <= MAX_KEPT_BODY_BYTES;
  return isSmall ? readWholeBody(context, bodies, { maxBytes: MAX_KEPT_BODY_BYTES }).then(() => undefined) : undefined;
};

/** The request's credential was refused. True if the request now has newer values, and so is worth another try. */
export async function replaceSecrets(context: RequestContext, deps: StageDeps): Promise<boolean> {
  return !lookedEarly.has(context) && useNewer(context, await lookEarly(context, deps));
}

function lookEarly(context: RequestContext, { secrets }: StageDeps): Promise<Connection | undefined> {
  lookedEarly.add(context);
  return secrets.replace(context.permit.connection as Connection);
}

function useNewer(context: RequestContext, newer: Connection | undefined): boolean {
  if (!newer || context.finished) return false;
  use(context, newer);
  return true;
}

/**
 * Holds a 401 while the manager is asked for a newer value. If there is one, `stagesAgain` run. If not, the reply goes
 * on through `laterStages`.
 */
export function resendWithNewerSecrets(
  stagesAgain: () => readonly Stage[],
  laterStages: readonly ReplyStage[],
): ReplyStage {
  return (context, head, deps) => {
    const { connection } = context.permit;
    if (!connection?.document.references || !isRefusal(connection.credential, statusForResend(context, head)))
      return undefined;
    if (lookedEarly.has(context) || !deps.secrets.mayReplace(connection)) return undefined;
    const looking = lookEarly(context, deps);
    // A reply that is too long to hold waits for nothing.
    looking.catch(() => {});

    const decide: Stage = async () => {
      // The upstream has finished, so `limits.idle` no longer applies. The wait has a bound of its own.
      context.watchdog.expect("secret", Infinity);
      const newer = await looking;
      // One that cannot be sent again has waited too, so that the caller's own retry gets the new value.
      if (context.canBeResent && useNewer(context, newer)) return undefined;
      if (!context.finished) held.release();
      return TAKEN;
    };
    const held = new HeldReply(
      head,
      () => sinkAmong(laterStages, context, head, deps),
      () => runStages([decide, ...stagesAgain()], context, deps),
    );
    return held;
  };
}

/** Keeps a short reply until `release`. A longer one goes on at once. */
class HeldReply implements ReplySink {
  readonly #head: ReplyHead;
  readonly #nextSink: () => ReplySink;
  readonly #onWhole: () => void;
  readonly #chunks: Buffer[] = [];
  #bytes = 0;
  #trailers: RawHeaders | undefined;
  #next: ReplySink | undefined;

  constructor(head: ReplyHead, nextSink: () => ReplySink, onWhole: () => void) {
    this.#head = head;
    this.#nextSink = nextSink;
    this.#onWhole = onWhole;
  }

  head(): void {}

  write(chunk: Buffer): boolean {
    if (this.#next) return this.#next.write(chunk);
    this.#chunks.push(chunk);
    this.#bytes += chunk.length;
    if (this.#bytes > MAX_HELD_REFUSAL_BYTES) this.release();
    return true;
  }

  onDrain(resume: () => void): void {
    this.#next?.onDrain(resume);
  }

  end(trailers: RawHeaders): void {
    this.#trailers = trailers;
    if (this.#next) this.#next.end(trailers);
    else this.#onWhole();
  }

  release(): void {
    this.#next = this.#nextSink();
    this.#next.head(this.#head);
    if (this.#bytes > 0) this.#next.write(Buffer.concat(this.#chunks));
    if (this.#trailers) this.#next.end(this.#trailers);
  }
}
