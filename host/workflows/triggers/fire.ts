import type { Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { JsonObject } from "../../../proto/module/json.ts";
import type { Trace } from "../../../proto/telemetry/trace.ts";
import type { RunSummary } from "../../../proto/workflow/api.ts";
import type { Trigger } from "../../../proto/workflow/format.ts";
import { type Evaluate, render, renderMap } from "../language/template.ts";
import { waitingForDescriptors } from "../language/watchdog.ts";
import type { Starter } from "../runs/starter.ts";
import type { Library } from "../versions/library.ts";

export interface FireDeps {
  readonly starter: Starter;
  readonly library: Library;
}

/** One occurrence of a schedule, a webhook or an event. */
export interface TriggerEvent extends Named {
  readonly matches: (trigger: Trigger) => boolean;
  /** What expressions see as `trigger`. */
  readonly facts: JsonObject & { readonly kind: "cron" | "webhook" | "event" };
  /** An idempotency key, so that a repeat of the event, on any host, starts no second run. */
  readonly key?: string;
  /** Who its runs count as started by. Default: its kind, in brackets. */
  readonly caller?: string;
  readonly nesting?: number | undefined;
  readonly trace?: Trace | undefined;
}

/** Starts the approved version once for each of its triggers that matches, and whose `if` holds. */
export async function fire({ starter, library }: FireDeps, event: TriggerEvent): Promise<RunSummary[]> {
  const { workspace, name, matches, facts, key, caller: who = `(${facts.kind})`, nesting = 0, trace } = event;
  const request = { workspace, name, dry: false, caller: who, author: who, startedBy: who, nesting, trace };
  const first = await starter.headFor(request);
  const { program } = await library.load(first.version);
  const evaluate: Evaluate = (expression) => expression.evaluate({ trigger: facts });

  const runs: RunSummary[] = [];
  for (const [at, trigger] of program.triggers.filter(({ spec }) => matches(spec)).entries()) {
    const holds = await waitingForDescriptors(() => (trigger.if ? render(trigger.if, evaluate) : true));
    if (typeof holds !== "boolean")
      throw new PcxError("invalid", `if must give true or false, and \`${trigger.spec.if}\` does not`);
    if (!holds) continue;
    const inputs = await waitingForDescriptors(() =>
      renderMap(trigger.with, (_, template) => render(template, evaluate)),
    );
    const head = at === 0 ? first : await starter.headFor(request);
    runs.push(await starter.start(head, { inputs, trigger: facts, key: key && `${facts.kind} ${at} ${key}` }));
  }
  return runs;
}
