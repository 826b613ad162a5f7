/** The questions of `confirm` rules, as people see and answer them. */
import { isUtf8 } from "node:buffer";
import type { Identity } from "../../../access/directory.ts";
import type { Confirmer } from "../../../confirm/confirmer.ts";
import { asApproval, type Content, isUnspentYes, type Question } from "../../../confirm/question.ts";
import type { Approval } from "../../../proto/api/approvals.ts";
import { HELD_PREFIX, type HeldRequest } from "../../../proto/api/held-request.ts";
import { PcxError } from "../../../proto/failure.ts";
import { escapeInvisible } from "../../../proto/visible-text.ts";
import { hasAccess } from "../auth/identity.ts";
import { concurrently } from "../store/concurrently.ts";
import { notOpen, type Questions } from "./approvals.ts";
import type { Verdict } from "./requests.ts";

export const MAX_LISTED_BODY_LENGTH = 2000;

export class HeldRequests implements Questions {
  readonly prefix = HELD_PREFIX;
  readonly #confirmer: Confirmer;
  readonly #onAnswer: (question: Question) => void;

  constructor(confirmer: Confirmer, onAnswer: (question: Question) => void) {
    this.#confirmer = confirmer;
    this.#onAnswer = onAnswer;
  }

  async pending(workspace: string, page: { after?: string | undefined; limit: number }): Promise<Approval[]> {
    const questions = await this.#confirmer.questions.pending(workspace, page);
    const shown: Approval[] = [];
    await concurrently([...questions.entries()], async ([at, question]) => {
      shown[at] = await this.#shown(question, MAX_LISTED_BODY_LENGTH);
    });
    return shown;
  }

  async find(workspace: string, id: string): Promise<Approval | undefined> {
    const question = await this.#confirmer.questions.find({ workspace, id });
    return question && this.#shown(question, Infinity);
  }

  async answer(approval: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void> {
    if (await this.#close(approval, ({ status }) => status === "pending", { status, ...verdict })) return;
    throw notOpen((await this.find(approval.workspace, approval.id)) ?? { ...approval, status: "superseded" });
  }

  async withdraw(approval: Approval, verdict: Verdict): Promise<void> {
    if (await this.#close(approval, isUnspentYes, { status: "withdrawn", ...verdict })) return;
    throw new PcxError(
      "conflict",
      `the yes ${approval.id} has been used or has expired, so there is nothing to withdraw`,
    );
  }

  async #close(
    approval: Approval,
    mayClose: (question: Question) => boolean,
    answer: Verdict & Pick<Question, "status">,
  ): Promise<boolean> {
    const { questions } = this.#confirmer;
    let closed: Question | undefined;
    const isClosed = await questions.update(approval, (question) => {
      closed = mayClose(question) ? { ...question, ...answer, expiresAt: questions.answerExpiry() } : undefined;
      return closed;
    });
    if (!isClosed || !closed) return false;
    this.#confirmer.announce(closed);
    this.#onAnswer(closed);
    return true;
  }

  async #shown(question: Question, maxBodyLength: number): Promise<Approval> {
    const content = await this.#confirmer.questions.contentOf(question);
    const asks = question.asks.map((ask) => ({ ...ask, text: escapeInvisible(ask.text) }));
    return { ...asApproval(question), asks, detail: content && asText(content, maxBodyLength) };
  }
}

/** A request's content is for those who may decide. Other people see who asks, and the method and path. */
export function asShownTo(identity: Identity, approval: Approval): Approval {
  const isHidden = approval.id.startsWith(HELD_PREFIX) && !hasAccess(identity, "approver");
  return isHidden ? { ...approval, detail: undefined } : approval;
}

function asText({ url, headers, body, ...rest }: Content, maxBodyLength: number): HeldRequest {
  const isText = isUtf8(body);
  const text = isText ? escapeInvisible(body.toString()) : body.toString("latin1").replace(/[^\n -[\]-~]/g, asEscape);
  return {
    ...rest,
    url: url && escapeInvisible(url),
    headers: headers?.map(([name, value]) => [name, escapeInvisible(value)]),
    body: text.slice(0, maxBodyLength),
    escaped: isText ? undefined : true,
    omitted: text.length > maxBodyLength ? text.length - maxBodyLength : undefined,
  };
}

function asEscape(byte: string): string {
  return `\\x${byte.charCodeAt(0).toString(16).padStart(2, "0")}`;
}
