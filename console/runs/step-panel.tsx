import { keepPreviousData, type UseQueryResult, useQuery } from "@tanstack/react-query";
import { Fragment, type ReactNode } from "react";
import { Link } from "react-router";
import type { RunOutline, RunStep } from "../../client/index.ts";
import { stringifyJson } from "../../proto/json.ts";
import { SECOND } from "../../proto/units.ts";
import { escapeInvisible } from "../../proto/visible-text.ts";
import type { OutlineStep, StepLogLine } from "../../proto/workflow/api.ts";
import { api } from "../data/api.ts";
import { Badge, toneOf } from "../ui/badge.tsx";
import { LinkButton } from "../ui/button.tsx";
import { Json } from "../ui/code.tsx";
import { formatCount } from "../ui/format.ts";
import { Facts } from "../ui/page.tsx";
import { Loaded, Notice } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { describeStep, durationOf, keyOf, type Place, runPath, statusOf, toneOfStep } from "../workflows/steps.ts";
import { SignalButton } from "./actions.tsx";
import { Picker } from "./picker.tsx";

const SHOWN_NEEDS = 12;

interface PanelProps {
  readonly run: RunOutline;
  readonly step: OutlineStep;
  /** By default, the first item that failed or else the first, and the last round. */
  readonly place: Place;
  choose(step: string): void;
}

export function StepStatus({ of: step }: { of: Pick<RunStep, "status" | "outcome"> }): ReactNode {
  const status = statusOf(step);
  return <Badge tone={toneOfStep(status)}>{status.replace("_", " ")}</Badge>;
}

function Failure({ of: { error, status } }: { of: Pick<RunStep, "error" | "status"> }): ReactNode {
  return (
    error && (
      <Notice tone={toneOfStep(status)}>
        <strong>{error.code === "denied" ? "Refused" : error.code.replace("_", " ")}</strong>
        {`\n${error.detail}`}
      </Notice>
    )
  );
}

export function StepPanel({ run, step, place, choose }: PanelProps): ReactNode {
  const { id, items, needs, until, startedAt } = step;
  const item = items?.begun ? (place.item ?? items.failed[0] ?? 0) : undefined;
  const key = keyOf(id, { item });
  const after = needs.slice(0, SHOWN_NEEDS).map((need, at) => (
    <Fragment key={need}>
      {at > 0 && ", "}
      <Link to={runPath(run.id, need)} replace preventScrollReset>
        {need}
      </Link>
    </Fragment>
  ));
  return (
    <section className="card stack step-panel" aria-label="Step">
      <div className="row">
        <h2>{id}</h2>
        <StepStatus of={step} />
      </div>
      <Failure of={step} />
      <Facts
        of={{
          Does: describeStep(step),
          Until: until && <code>{until}</code>,
          After: needs.length > 0 && [
            ...after,
            needs.length > SHOWN_NEEDS && ` and ${needs.length - SHOWN_NEEDS} more`,
          ],
          Started: step.status !== "skipped" && startedAt && <Time at={startedAt} as="clock" />,
          Took: durationOf(step),
          Items: items && `${formatCount(items.ended)} of ${formatCount(items.count)} have ended`,
        }}
      />
      {items && item !== undefined && (
        <Picker
          noun="Item"
          count={items.begun}
          index={item}
          marked={{ "Next that failed": items.failed }}
          choose={(at) => choose(keyOf(id, { item: at }))}
        />
      )}
      {until === undefined ? (
        <StepDetails key={key} {...{ run, step }} stepKey={key} />
      ) : (
        <Rounds key={key} {...{ run, step, choose }} place={{ ...place, item }} />
      )}
    </section>
  );
}

/** With `brief`, it has no inputs or outputs, which for hundreds of rounds could be many megabytes. */
function useStep(run: RunOutline, step: OutlineStep, key: string, brief?: true): UseQueryResult<RunStep> {
  const isOpen = step.status === "running" || step.status === "waiting";
  return useQuery({
    queryKey: ["step", run.id, key, brief, step.status, step.endedAt],
    queryFn: async () => (await api.runs.get(run.id, { step: key, brief })).steps[key] as RunStep,
    refetchInterval: isOpen && 2 * SECOND,
    placeholderData: keepPreviousData,
  });
}

/** A step or item that repeats, with one of its rounds in full. */
function Rounds({ run, step, place: { item, round }, choose }: PanelProps): ReactNode {
  const key = keyOf(step.id, { item });
  return (
    <Loaded from={useStep(run, step, key, true)}>
      {(detail) => {
        const { rounds = [], log } = detail;
        const index = Math.min(round ?? Infinity, rounds.length - 1);
        const roundKey = keyOf(step.id, { item, round: index });
        const retried = rounds.flatMap(({ attempts }, at) => (attempts.length > 1 ? at : []));
        return (
          <>
            {item !== undefined && <PartHeading name={key} of={detail} />}
            <Waiting {...{ run, step, detail }} />
            {log.length > 0 && <Log lines={log} />}
            {rounds.length > 0 && (
              <>
                <Picker
                  noun="Round"
                  count={rounds.length}
                  index={index}
                  marked={{ "Next that was tried again": retried }}
                  choose={(at) => choose(keyOf(step.id, { item, round: at }))}
                />
                <StepDetails key={roundKey} {...{ run, step }} stepKey={roundKey} />
              </>
            )}
          </>
        );
      }}
    </Loaded>
  );
}

/** Of an item or a round. */
function PartHeading({ name, of: detail }: { name: string; of: RunStep }): ReactNode {
  return (
    <>
      <div className="row">
        <h3>{name}</h3>
        <StepStatus of={detail} />
        <span className="muted">{durationOf(detail)}</span>
      </div>
      {detail.question && <p className="lines">{escapeInvisible(detail.question)}</p>}
      <Failure of={detail} />
    </>
  );
}

const SIMULATED = "Nothing was sent, so there is no reply. An expression that needs one stands as it was written.";

/** The input, output, attempts and log of a step, or of one of its items or rounds. */
function StepDetails({ run, step, stepKey }: { run: RunOutline; step: OutlineStep; stepKey: string }): ReactNode {
  return (
    <Loaded from={useStep(run, step, stepKey)}>
      {(detail) => {
        const { status, input, output, attempts, log } = detail;
        // Such an output is only the empty shape of a reply.
        const isPlaceholder = status === "simulated" && step.kind !== "value" && !detail.run;
        return (
          <>
            {stepKey !== step.id && <PartHeading name={stepKey} of={detail} />}
            <Waiting {...{ run, step, detail }} />
            {isPlaceholder && <Notice tone="busy">{SIMULATED}</Notice>}
            <Subsection title="Input">{input !== undefined && <Json value={input} />}</Subsection>
            <Subsection title="Output">{output !== undefined && !isPlaceholder && <Json value={output} />}</Subsection>
            <Subsection title="Attempts">{attempts.length > 1 && <Attempts of={detail} />}</Subsection>
            <Subsection title="Log">{log.length > 0 && <Log lines={log} />}</Subsection>
          </>
        );
      }}
    </Loaded>
  );
}

function Waiting({ run, step, detail }: { run: RunOutline; step: OutlineStep; detail: RunStep }): ReactNode {
  const isWaiting = detail.status === "waiting";
  if (!isWaiting && !detail.approval && !detail.run) return null;
  return (
    <div className="row">
      {detail.approval && <LinkButton to={`/approvals/${detail.approval}`}>Open the question</LinkButton>}
      {detail.run && <LinkButton to={runPath(detail.run)}>Open the run that it called</LinkButton>}
      {isWaiting && step.kind === "signal" && <SignalButton run={run} signal={step.does} />}
      {isWaiting && detail.wakesAt && (
        <span className="muted">
          Waits until <Time at={detail.wakesAt} as="clock" />
        </span>
      )}
    </div>
  );
}

function Subsection({ title, children }: { title: string; children: ReactNode }): ReactNode {
  return (
    children && (
      <div className="field">
        <h3>{title}</h3>
        {children}
      </div>
    )
  );
}

function Attempts({ of: { attempts } }: { of: RunStep }): ReactNode {
  return (
    <ol>
      {attempts.map((attempt) => (
        <li key={attempt.startedAt} className="lines">
          <Time at={attempt.startedAt} as="clock" /> <span className="muted">{durationOf(attempt)}</span>{" "}
          {attempt.error?.detail}
        </li>
      ))}
    </ol>
  );
}

function Log({ lines }: { lines: readonly StepLogLine[] }): ReactNode {
  return (
    <ol className="step-log">
      {lines.map(({ at, level, module, message, fields = {} }, index) => (
        <li key={index}>
          <small>
            <Time at={at} as="clock" /> {module} {level !== "info" && <Badge tone={toneOf(level)}>{level}</Badge>}
          </small>
          <p className="mono lines">{message}</p>
          <p className="mono lines muted">
            {Object.entries(fields)
              .map(([name, value]) => `${name}=${typeof value === "string" ? value : stringifyJson(value)}`)
              .join("  ")}
          </p>
        </li>
      ))}
    </ol>
  );
}
