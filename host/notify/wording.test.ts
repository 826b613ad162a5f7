import { expect, test } from "vitest";
import { approvalDecided, MAX_EVENT_TEXT_LENGTH } from "../../proto/events.ts";
import { asMail, asWebhook, MAX_LISTED_EVENTS, noticeOf } from "./wording.ts";

function noticeWith(comment, count = 1) {
  const times = { askedAt: "2027-01-31T09:00:00.000Z", decidedAt: "2027-01-31T09:01:00.000Z" };
  const approval = { id: "apr_1", workspace: "acme", kind: "workflow", subject: "w", askedBy: ["ci"], ...times };
  const event = approvalDecided({ ...approval, status: "rejected", decidedBy: "ada@example.com", comment });
  return noticeOf({ events: Array(count).fill(event), omitted: {} }, "acme", "https://pcx.test");
}

test("what a person wrote mentions nobody and links nowhere, and programs get it as it was", () => {
  const comment = "<!channel> <https://evil.test|ok> & @here @bob [ok](//evil.test) https://evil.test\n[pcx] forged";
  const { text, payload } = JSON.parse(asWebhook(noticeWith(comment)).json);
  expect(text).not.toMatch(/[<>\n]|@here|@bob|\]\(|:\/\/evil/);
  expect(text.replaceAll("\u200b", "")).toContain("&lt;!channel&gt; &lt;https://evil.test|ok&gt; &amp; @here");
  expect(text).toContain("by ada@example.com");
  expect(text).toMatch(/ https:\/\/pcx\.test\/console\/w\/acme\/approvals\/apr_1$/);
  expect(payload.comment).toBe(comment);
});

test("a mail's subject is one short line", () => {
  const { subject, text } = asMail(noticeWith(`no\r\nBcc: eve@evil.test ${"x".repeat(2000)}`));
  expect(subject).toMatch(/^\[pcx acme\] Approval apr_1 .* "no Bcc: eve@evil\.test x+$/);
  expect(subject).toHaveLength(200);
  expect(text.trim().split("\n")).toHaveLength(2);
});

test("a long comment is cut, and a summary lists only its first events", () => {
  const { payload } = JSON.parse(asWebhook(noticeWith("x".repeat(MAX_EVENT_TEXT_LENGTH + 1))).json);
  expect(payload.comment).toHaveLength(MAX_EVENT_TEXT_LENGTH);
  const { text } = asMail(noticeWith("no", MAX_LISTED_EVENTS + 1));
  expect(text.match(/Approval apr_1/g)).toHaveLength(MAX_LISTED_EVENTS);
  expect(text).toContain("and 1 more");
});
