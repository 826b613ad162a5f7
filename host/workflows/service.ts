import type { Stop } from "../../mesh/mesh.ts";
import type { Approval } from "../../proto/api/approvals.ts";
import type { Verdict } from "../core/approvals/requests.ts";
import { Definitions } from "./definitions.ts";
import { Engine, type EngineParts } from "./engine.ts";
import { Holds } from "./restore/holds.ts";
import { RunDesk } from "./run-service.ts";
import { Timetable } from "./triggers/cron.ts";
import { fire, type Occasion } from "./triggers/fire.ts";
import { askAgain } from "./versions/reapproval.ts";

/** All of workflows that is heavy to load. */
export class Service {
  readonly engine: Engine;
  readonly definitions: Definitions;
  readonly runs: RunDesk;
  readonly #parts: EngineParts;
  readonly #timetable: Timetable;
  #stopFollowing: Stop | undefined;

  constructor(parts: EngineParts) {
    this.#parts = parts;
    this.engine = new Engine(parts);
    this.definitions = new Definitions(parts.store, this.engine.library);
    this.runs = new RunDesk(this.engine, this.definitions, parts.store.documents, parts.mesh.state);
    this.#timetable = new Timetable(this.engine, parts);
  }

  async open(): Promise<void> {
    await this.engine.open();
    this.#timetable.refresh();
    this.#stopFollowing = this.#parts.store.replica.onChange((keys) => {
      if (keys.some((key) => key.startsWith("workflow/"))) this.#timetable.refresh();
      const changed = keys.filter((key) => key.startsWith("custom-module/")).map((key) => key.split("/")[1] as string);
      for (const workspace of new Set(changed)) void askAgain(this.#parts, this.engine.library, workspace);
    });
  }

  /** Resolves with the ids of the runs. */
  async fire(occasion: Occasion): Promise<string[]> {
    return (await fire(this.engine, occasion)).map(({ id }) => id);
  }

  answer(question: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void> {
    return this.engine.send({ do: "answer", ...(question.detail as { run: string; step: string }), status, verdict });
  }

  async answerHold(hold: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void> {
    await new Holds(this.#parts.mesh.state).answer(hold, status, verdict, (command) => this.engine.send(command));
    this.#timetable.restart({ workspace: hold.workspace, name: hold.subject });
  }

  close(drainMs: number): Promise<void> {
    this.#stopFollowing?.();
    this.#timetable.close();
    return this.engine.close(drainMs);
  }
}
