import { refusalOf } from "../../../confirm/confirmer.ts";
import { isNo } from "../../../confirm/question.ts";
import { KeyedMutex } from "../../../mesh/pacing.ts";
import { PcxError } from "../../../proto/failure.ts";
import { MINUTE } from "../../../proto/units.ts";
import type { RunContext } from "./context.ts";
import type { RunDeps } from "./deps.ts";
import { awaitedApproval } from "./state.ts";

/** The host that records an answer also tells the run, unless it dies first. */
const LOOK_AGAIN_MS = MINUTE;

/** The tool steps whose request waits for a person, by a `confirm` rule. Waiting adds nothing to the journal. */
export class HeldSteps {
  readonly #context: RunContext;
  readonly #deps: RunDeps;
  readonly #callAgain: (key: string) => Promise<void>;
  readonly #mutex = new KeyedMutex();

  constructor(context: RunContext, deps: RunDeps, callAgain: (key: string) => Promise<void>) {
    this.#context = context;
    this.#deps = deps;
    this.#callAgain = callAgain;
  }

  /** Has the step that waits for this question look at it now. */
  wake(approval: string): void {
    if (!this.#context.isLive || this.#context.journal.state.isHeld) return;
    for (const [key, record] of this.#context.journal.state.steps)
      if (awaitedApproval(record) === approval) this.#context.arm(key, Date.now());
  }

  /** Goes on waiting, fails the step or makes its call again, as its question now stands. */
  look(key: string): Promise<void> {
    const context = this.#context;
    return this.#mutex.take(key, async () => {
      const id = awaitedApproval(context.step(key));
      if (id === undefined) return;
      const place = { workspace: context.head.workspace, id };
      const question = await context.retryTransient(() => this.#deps.heldRequests.find(place));
      if (!context.isLive) return;
      if (question?.status === "pending")
        return context.arm(key, Math.min(Date.now() + LOOK_AGAIN_MS, Date.parse(question.expiresAt)));
      if (question && isNo(question)) return context.fail(key, refusalOf(question));
      if (question?.status === "expired") {
        const why = `${id} expired, so ${question.asks[0]?.text} was not sent; resume the run to ask again`;
        return context.fail(key, new PcxError("denied", `denied: ${why}`, { approval: id }));
      }
      // If the question was lost, as in a restore, the call asks a new one.
      return this.#callAgain(key);
    });
  }

  /** Closes the question of a step that was cancelled, so that nobody is asked about it any more. */
  drop(key: string): void {
    const { head } = this.#context;
    const { status, attempts } = this.#context.step(key) ?? {};
    const id = attempts?.at(-1)?.error?.approval;
    if (status !== "cancelled" || id === undefined) return;
    this.#context.effect(key, () =>
      this.#deps.heldRequests.update({ workspace: head.workspace, id }, (question) =>
        question.run === head.id && question.status === "pending" ? { ...question, status: "superseded" } : undefined,
      ),
    );
  }
}
