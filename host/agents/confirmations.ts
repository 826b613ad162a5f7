/** Tool calls that a person must confirm. Each request is made in the agent's name, and covers one call. */

import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { EventQueue } from "../../mesh/events.ts";
import { toAbortSignal } from "../../platform/signal.ts";
import type { Approval, Ask } from "../../proto/api/approvals.ts";
import { approvalRequested } from "../../proto/events.ts";
import { PcxError } from "../../proto/failure.ts";
import { notOpen, type Questions } from "../core/approvals/approvals.ts";
import { hashOfRequest, type Verdict } from "../core/approvals/requests.ts";
import type { CallChain } from "../core/calls/chain.ts";
import type { ConversationKey } from "./conversation.ts";
import type { ConversationStore } from "./records.ts";
import type { Waiters } from "./waiters.ts";

const POLL_MS = 250;

function keyOf(folder: "question" | "answer", { workspace, id }: Pick<Approval, "workspace" | "id">): string {
  return `${folder}/${workspace}/${id}`;
}

/** `waiter` is the address of the process whose turn asked. */
type Stored = Approval & { readonly waiter?: string };

/** A question stays pending in the store if its host dies. `waiting` has the ids that its process still waits on. */
function withCurrentStatus({ waiter: _, ...question }: Stored, waiting?: ReadonlySet<string>): Approval {
  if (question.status !== "pending") return question;
  if (Date.parse(question.expiresAt as string) < Date.now()) return { ...question, status: "expired" };
  return waiting?.has(question.id) === false ? { ...question, status: "superseded" } : question;
}

export class Confirmations implements Questions {
  readonly prefix = "call_";
  readonly #records: ConversationStore;
  readonly #waiters: Waiters;
  readonly #events: EventQueue;

  constructor(records: ConversationStore, waiters: Waiters, events: EventQueue) {
    this.#records = records;
    this.#waiters = waiters;
    this.#events = events;
  }

  async pending(
    workspace: string,
    { after, limit }: { after?: string | undefined; limit: number },
  ): Promise<Approval[]> {
    const prefix = `question/${workspace}/`;
    return this.#withCurrentStatuses(
      await this.#records.page<Stored>({ prefix, after: after && prefix + after, limit }),
    );
  }

  async find(workspace: string, id: string): Promise<Approval | undefined> {
    const found =
      (await this.#records.get<Stored>(keyOf("question", { workspace, id }))) ??
      (await this.#records.get<Stored>(keyOf("answer", { workspace, id })));
    return found && (await this.#withCurrentStatuses([found]))[0];
  }

  async answer(question: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void> {
    const key = keyOf("question", question);
    const waiting = await this.#waiters.idsAt((await this.#records.get<Stored>(key))?.waiter);
    if (!waiting)
      throw new PcxError("unavailable", `the host whose turn asked ${question.id} does not answer; try again`);
    await this.#records.update<Stored>(key, (stored) => {
      const current = stored ? withCurrentStatus(stored, waiting) : ({ ...question, status: "superseded" } as const);
      if (current.status !== "pending") throw notOpen(current);
      return { ...current, status, ...verdict };
    });
  }

  /** Asks each process once. */
  async #withCurrentStatuses(questions: readonly Stored[]): Promise<Approval[]> {
    const open = questions.filter((question) => withCurrentStatus(question).status === "pending");
    const addresses = [...new Set(open.map(({ waiter }) => waiter))];
    const waiting = await Promise.all(addresses.map((address) => this.#waiters.idsAt(address)));
    return questions.map((question) => withCurrentStatus(question, waiting[addresses.indexOf(question.waiter)]));
  }

  /** Resolves once a person has decided. The question is closed if the turn ends first. */
  async ask(
    { workspace, agent, conversation }: ConversationKey,
    { signal, deadline, author, run }: Pick<CallChain, "signal" | "deadline" | "run"> & { readonly author: string },
    ask: Ask,
    onAsked: (id: string) => Promise<void>,
  ): Promise<Approval> {
    const request = { workspace, kind: "call", subject: agent, asks: [ask], detail: { conversation } };
    const question: Stored = {
      id: `${this.prefix}${randomBytes(8).toString("hex")}`,
      ...request,
      status: "pending",
      hash: hashOfRequest(request),
      added: [],
      removed: [],
      askedBy: [author],
      askedAt: new Date().toISOString(),
      expiresAt: new Date(deadline).toISOString(),
      waiter: this.#waiters.address,
    };
    return this.#waiters.during(question.id, async () => {
      const store = (): Promise<void> => this.#records.put(keyOf("question", question), question);
      await this.#events.publishAround(approvalRequested(question, run), store);
      return this.#wait(question, signal, onAsked);
    });
  }

  async #wait(asked: Stored, signal: CallChain["signal"], onAsked: (id: string) => Promise<void>): Promise<Approval> {
    let question = asked;
    const key = keyOf("question", question);
    try {
      await onAsked(question.id);
      while (question.status === "pending") {
        await sleep(POLL_MS, undefined, { signal: toAbortSignal(signal) });
        question = (await this.#records.get<Approval>(key)) ?? { ...question, status: "expired" };
      }
      return question;
    } finally {
      const closed = await this.#records.update<Approval>(key, (stored = question) =>
        stored.status === "pending" ? { ...stored, status: "superseded" } : stored,
      );
      await this.#records.put(keyOf("answer", closed), closed);
      await this.#records.delete(key);
    }
  }

  async sweep(before: number): Promise<void> {
    for (const folder of ["question/", "answer/"]) {
      for await (const [key, { expiresAt }] of this.#records.all<Approval>(folder))
        if (Date.parse(expiresAt as string) < before) await this.#records.delete(key);
    }
  }
}
