/** The two stages of a request that a `confirm` rule matches. */
import type { Confirm } from "../../access/confirm-rules.ts";
import { MAX_BODY_BYTES } from "../../confirm/question-store.ts";
import { Aborter } from "../../platform/signal.ts";
import { KiB } from "../../proto/units.ts";
import { isStream } from "../http/request.ts";
import { BodyBuffer, readWholeBody } from "./body-buffer.ts";
import type { RequestContext } from "./context.ts";
import { refuseMethodInForm } from "./form-method.ts";
import { removeTokenFromForm } from "./form-token.ts";
import { filterHeaders } from "./headers.ts";
import { askingOf } from "./held-request.ts";
import { addSecrets } from "./secrets.ts";
import type { Outcome, Stage, StageDeps } from "./stage.ts";

const BODY_LIMIT = {
  maxBytes: MAX_BODY_BYTES,
  tooLarge: `a person must read this request before it is sent, so its body may be up to ${MAX_BODY_BYTES / KiB} KB; send less`,
};

/** Waits for a yes before the request takes a place in any limit. pcx's own requests are those that its file asks for. */
export const holdForYes: Stage = (context, deps) => {
  const { confirm } = context.permit;
  return !confirm || context.principal.isInternal || context.options.isDryRun
    ? undefined
    : hold(context, confirm, deps);
};

/** As late as can be, so that a limit or a budget that refuses the request leaves the yes for its repeat. */
export const spendYes: Stage = (context, { confirmer, metrics }) =>
  context.yes && confirmer.spend(context.yes).then(() => void metrics.countConfirmed());

async function hold(context: RequestContext, confirm: Confirm, deps: StageDeps): Promise<Outcome> {
  const { bodies, confirmer } = deps;
  const { request, record, options, permit } = context;
  record.rule = `confirm: ${confirm.rule}`;
  const signal = new Aborter();
  context.onFinish(() => signal.abort());
  // The approver sees the caller's headers as they will be sent, and none of the connection's secrets.
  await addSecrets(context, deps);
  if (context.finished) return undefined;
  filterHeaders(context);
  context.body = request.takeBody();
  if (isStream(context.body)) await readWholeBody(context, bodies, BODY_LIMIT);
  // The approver sees a form as it will be sent, so a field cannot be shown and then taken out.
  const refusal = (await removeTokenFromForm(context, deps)) ?? refuseMethodInForm(context, deps);
  if (refusal) return refusal;
  const body = options.readableBody?.() ?? (context.body as Buffer | null) ?? Buffer.of();
  const tooLarge = new BodyBuffer(context, bodies, BODY_LIMIT, "request").add(body);
  if (tooLarge) return tooLarge;

  const { toolCall } = (options.parent ?? context).options;
  const timeLeftMs = Math.min(
    (toolCall?.deadline ?? Infinity) - Date.now(),
    (context.deadline ?? Infinity) - performance.now(),
  );
  const asking = askingOf(context, confirm, body, toolCall?.isStep === true);
  // Its secrets may be rotated while it waits, so it takes them anew afterwards.
  context.permit = permit;
  context.yes = await confirmer.hold(asking, { timeLeftMs, signal });
  record.approval = context.yes.id;
  return undefined;
}
