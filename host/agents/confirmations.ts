/** Calls that wait for a person's yes. Each is asked in the agent's name, and holds for that one call. */

import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Approval, Ask } from "../../proto/approvals.ts";
import { toAbortSignal } from "../../proto/signal.ts";
import { notOpen, type Questions } from "../approvals/approvals.ts";
import { hashOfRequest, type Verdict } from "../approvals/requests.ts";
import type { Chain } from "../call/chain.ts";
import type { Place } from "./conversation.ts";
import type { Records } from "./records.ts";

const POLL_MS = 250;

function keyOf(shelf: "question" | "answer", { workspace, id }: Pick<Approval, "workspace" | "id">): string {
  return `${shelf}/${workspace}/${id}`;
}

/** One whose host was lost is never closed, and ends with its turn's time. */
function asItStands(question: Approval): Approval {
  const isLate = question.status === "pending" && Date.parse(question.expiresAt as string) < Date.now();
  return isLate ? { ...question, status: "expired" } : question;
}

export class Confirmations implements Questions {
  readonly prefix = "call_";
  readonly #records: Records;

  constructor(records: Records) {
    this.#records = records;
  }

  async pending(
    workspace: string,
    { after, limit }: { after?: string | undefined; limit: number },
  ): Promise<Approval[]> {
    const prefix = `question/${workspace}/`;
    return (await this.#records.page<Approval>({ prefix, after: after && prefix + after, limit })).map(asItStands);
  }

  async find(workspace: string, id: string): Promise<Approval | undefined> {
    const found =
      (await this.#records.get<Approval>(keyOf("question", { workspace, id }))) ??
      (await this.#records.get<Approval>(keyOf("answer", { workspace, id })));
    return found && asItStands(found);
  }

  async answer(question: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void> {
    await this.#records.update<Approval>(keyOf("question", question), (stored) => {
      if (stored && asItStands(stored).status === "pending") return { ...stored, status, ...verdict };
      throw notOpen(stored ? asItStands(stored) : { ...question, status: "superseded" });
    });
  }

  /** Resolves once a person has decided. The question is closed if the turn ends first. */
  async ask(
    { workspace, agent, conversation }: Place,
    { signal, deadline, author }: Pick<Chain, "signal" | "deadline"> & { readonly author: string },
    ask: Ask,
    onAsked: (id: string) => Promise<void>,
  ): Promise<Approval> {
    const request = { workspace, kind: "call", subject: agent, asks: [ask], detail: { conversation } };
    let question: Approval = {
      id: `${this.prefix}${randomBytes(8).toString("hex")}`,
      ...request,
      status: "pending",
      hash: hashOfRequest(request),
      added: [],
      removed: [],
      askedBy: [author],
      askedAt: new Date().toISOString(),
      expiresAt: new Date(deadline).toISOString(),
    };
    const key = keyOf("question", question);
    await this.#records.put(key, question);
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
    for (const shelf of ["question/", "answer/"]) {
      for await (const [key, { expiresAt }] of this.#records.all<Approval>(shelf))
        if (Date.parse(expiresAt as string) < before) await this.#records.delete(key);
    }
  }
}
