/** A hold is the question that a restore asks about one workflow: may its open runs, or its schedule, go on? */
import { hash } from "node:crypto";
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { State } from "../../../mesh/mesh.ts";
import type { Approval } from "../../../proto/api/approvals.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { hasCode } from "../../../proto/failure.ts";
import { notOpen } from "../../core/approvals/approvals.ts";
import { hashOfRequest, type Verdict } from "../../core/approvals/requests.ts";
import { concurrently } from "../../core/store/concurrently.ts";
import type { RunCommand } from "../runs/commands.ts";
import { everyUnder } from "../runs/history.ts";

export const HOLD_PREFIX = "hold_";
/** Large, because on NATS each page fetches the names of all keys. */
const RUNS_A_PAGE = 10_000;

type Held = "runs" | "schedule";
type Answer = "approved" | "rejected";

interface StoredHold {
  readonly approval: Approval;
  /** The answer that is being carried out. The hold stays pending until that is done, so it can be given again. */
  readonly answering?: Answer;
}

export function holdKey({ workspace, id }: Pick<Approval, "workspace" | "id">): string {
  return `hold/${workspace}/${id}`;
}

/** Under it, one empty value for each run that the workflow's hold covers. */
export function heldRunsPrefix({ workspace, name }: Named): string {
  return `held/${workspace}/${name}/`;
}

function holdId(workflow: string, held: Held): string {
  return `${HOLD_PREFIX}${held}_${hash("sha256", workflow).slice(0, 12)}`;
}

export function newHold({ workspace, name }: Named, held: Held, text: string, takenAt: string): StoredHold {
  const request = { workspace, kind: "restore", subject: name, asks: [{ text }], detail: { held, takenAt } };
  const asked = { askedBy: ["(restore)"], askedAt: new Date().toISOString() };
  const id = holdId(name, held);
  return {
    approval: { id, ...request, status: "pending", hash: hashOfRequest(request), added: [], removed: [], ...asked },
  };
}

export class Holds {
  readonly #state: State;

  constructor(state: State) {
    this.#state = state;
  }

  /** Decided ones too, which stay until the next restore. */
  async page(workspace: string, { after, limit }: { after?: string | undefined; limit: number }): Promise<Approval[]> {
    const prefix = `hold/${workspace}/`;
    const found = await this.#state.list("runs", { prefix, after: after && prefix + after, limit });
    return found.map(({ value }) => decodeJson<StoredHold>(value).approval);
  }

  async find(workspace: string, id: string): Promise<Approval | undefined> {
    const stored = await this.#state.get("runs", holdKey({ workspace, id }));
    return stored && decodeJson<StoredHold>(stored.value).approval;
  }

  ofSchedule({ workspace, name }: Named): Promise<Approval | undefined> {
    return this.find(workspace, holdId(name, "schedule"));
  }

  /** In every workspace. */
  async pending(): Promise<Approval[]> {
    const pending: Approval[] = [];
    for await (const { value } of everyUnder(this.#state, { prefix: "hold/" })) {
      const { approval } = decodeJson<StoredHold>(value);
      if (approval.status === "pending") pending.push(approval);
    }
    return pending;
  }

  /** Releases or cancels the runs that are still held. A schedule reads the answer itself. */
  async answer(
    hold: Approval,
    status: Answer,
    verdict: Verdict,
    send: (command: RunCommand) => Promise<void>,
  ): Promise<void> {
    const key = holdKey(hold);
    const stored = await this.#state.get("runs", key);
    if (!stored) throw notOpen({ ...hold, status: "superseded" });
    const { approval, answering = status } = decodeJson<StoredHold>(stored.value);
    if (approval.status !== "pending") throw notOpen(approval);
    if (answering !== status) throw notOpen({ ...approval, status: answering });
    await this.#state.put("runs", key, encodeJson({ approval, answering }), stored.revision);

    if ((approval.detail as { held: Held }).held === "runs") {
      const prefix = heldRunsPrefix({ workspace: hold.workspace, name: hold.subject });
      const runs: string[] = [];
      for await (const held of everyUnder(this.#state, { prefix }, RUNS_A_PAGE))
        runs.push(held.key.slice(prefix.length));
      const by = verdict.decidedBy as string;
      const action =
        status === "approved" ? ({ do: "release" } as const) : ({ do: "cancel", by, onlyIfHeld: true } as const);
      await concurrently(runs, (run) => send({ ...action, run }).catch(unlessRemoved));
      await this.#state.clear("runs", prefix);
    }
    await this.#state.put("runs", key, encodeJson({ approval: { ...approval, status, ...verdict } }));
  }
}

/** A run that was cancelled by itself may have passed its retention since. */
function unlessRemoved(error: unknown): void {
  if (!hasCode(error, "not_found")) throw error;
}
