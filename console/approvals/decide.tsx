import { type ReactNode, useState } from "react";
import type { Approval } from "../../client/index.ts";
import { HELD_PREFIX } from "../../proto/api/held-request.ts";
import { escapeInvisible } from "../../proto/visible-text.ts";
import { api } from "../data/api.ts";
import { useSession } from "../data/session.ts";
import { toneOf } from "../ui/badge.tsx";
import type { ButtonKind } from "../ui/button.tsx";
import { ActionButton } from "../ui/dialog.tsx";
import { TextArea } from "../ui/inputs.tsx";
import { Notice } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { capitalize, isQuestion, kindOf } from "./describe.ts";

const UNDECIDED: Readonly<Record<string, string>> = {
  superseded: "This request no longer stands: a later one took its place, or what it was about has ended.",
  expired: "Nobody answered in time.",
};
/** What became of an approval afterwards. */
const SINCE_APPROVED: Readonly<Record<string, string>> = {
  superseded: "It is no longer in force: a later approval took its place, or what it was about has ended.",
  expired: "Nothing was sent, since the request did not come again in time.",
};

/** A yes to a held request waits for its caller to send it again. */
function isUnused({ id, status, usedAt }: Approval): boolean {
  return id.startsWith(HELD_PREFIX) && status === "approved" && !usedAt;
}

export function Decision({ of: approval }: { of: Approval }): ReactNode {
  const { status, decidedBy, decidedAt, expiresAt, usedAt, comment } = approval;
  const since = SINCE_APPROVED[status];
  const decided = (
    <>
      {capitalize(`${since ? "approved" : status} by ${decidedBy}`)} {decidedAt && <Time at={decidedAt} />}. {since}
      {usedAt && (
        <>
          It went ahead <Time at={usedAt} />.
        </>
      )}
      {isUnused(approval) && expiresAt && (
        <>
          It has not gone ahead yet. It does when its caller sends it again, until <Time at={expiresAt} as="clock" />.
        </>
      )}
    </>
  );
  return (
    <div role="status" className="verdict">
      {status !== "pending" && (
        <Notice tone={toneOf(status)}>
          {decidedBy ? decided : UNDECIDED[status]}
          {comment && `\n“${comment}”`}
        </Notice>
      )}
    </div>
  );
}

/** Each decision carries the request's hash and version, so it applies only to what the person saw. */
export function DecisionButtons({ approval }: { approval: Approval }): ReactNode {
  const { id, hash, version, status, subject, asks } = approval;
  const [firstSeen] = useState(version);
  const newer = status === "pending" && version !== firstSeen && (
    <Notice tone="warn">
      Version {version} of {subject} has arrived since you opened this page, which showed version {firstSeen}. It asks
      for the same rights, but may use them differently.
    </Notice>
  );
  const { can } = useSession();
  const button = (
    verb: "approve" | "reject" | "withdraw",
    label: string,
    kind: ButtonKind,
    means: string,
  ): ReactNode => (
    <ActionButton
      {...{ label, kind }}
      title={`${label} ${version && verb !== "withdraw" ? `version ${version}` : "the request"} of ${subject}?`}
      revision={version}
      act={({ comment }) => api.approvals[verb](id, { hash, version, comment })}
    >
      {newer}
      {isQuestion(approval) && <p className="lines quoted">{escapeInvisible(asks[0]?.text ?? "")}</p>}
      <p>{means}</p>
      <TextArea
        className="prose"
        name="comment"
        label="Comment"
        hint="Optional. It is kept with the decision."
        maxLength={2000}
      />
    </ActionButton>
  );
  if (status === "approved" && can.approve && !isQuestion(approval))
    return (
      <div>{button("withdraw", "Withdraw", "danger", "It loses these rights at once, in work under way too.")}</div>
    );
  if (isUnused(approval) && can.approve)
    return <div>{button("withdraw", "Withdraw", "danger", "It is then refused when its caller sends it again.")}</div>;
  if (status !== "pending") return null;
  if (!can.approve) return <Notice>Only an approver or an admin can decide this.</Notice>;
  const no = isQuestion(approval) ? "The answer is final." : "Whatever was approved before stays in force.";
  return (
    <>
      {newer}
      <div className="decide">
        {button("reject", "Reject", "danger", no)}
        {button("approve", "Approve", "primary", kindOf(approval).yes)}
      </div>
    </>
  );
}
