import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Fragment, type ReactNode } from "react";
import { Link } from "react-router";
import type { RunOutline, RunStep } from "../../client/index.ts";
import { stringifyJson } from "../../proto/json.ts";
import { SECOND } from "../../proto/units.ts";
import type { OutlineStep, StepLogLine } from "../../proto/workflow/api.ts";
import { api } from "../data/api.ts";
import { Badge, toneOf } from "../ui/badge.tsx";
import { Button, LinkButton } from "../ui/button.tsx";
import { Json } from "../ui/code.tsx";
import { formatCount } from "../ui/format.ts";
import { TextField } from "../ui/inputs.tsx";
import { Facts } from "../ui/page.tsx";
import { Loaded, Notice } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { describeStep, durationOf, runPath, toneOfStep } from "../workflows/steps.ts";
import { SignalButton } from "./actions.tsx";

const SHOWN_NEEDS = 12;

interface PanelProps {
  readonly run: RunOutline;
  readonly step: OutlineStep;
  /** The index of a forEach item. Default: the first that failed, or else the first. */
  readonly item: number | undefined;
  choose(step: string): void;
}

export function StepStatus({ of: { status } }: { of: Pick<RunStep, "status"> }): ReactNode {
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

export function StepPanel({ run, step, item, choose }: PanelProps): ReactNode {
  const { id, items, needs, startedAt } = step;
  const index = item ?? items?.failed[0] ?? 0;
  const key = items?.begun ? `${id}[${index}]` : id;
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
          After: needs.length > 0 && [
            ...after,
            needs.length > SHOWN_NEEDS && ` and ${needs.length - SHOWN_NEEDS} more`,
          ],
          Started: startedAt && <Time at={startedAt} as="clock" />,
          Took: durationOf(step),
          Items: items && `${formatCount(items.ended)} of ${formatCount(items.count)} have ended`,
        }}
      />
      {items && items.begun > 0 && <Items key={id} {...{ items, index }} choose={(at) => choose(`${id}[${at}]`)} />}
      <StepDetails key={key} {...{ run, step }} stepKey={key} />
    </section>
  );
}

function Items(props: {
  items: NonNullable<OutlineStep["items"]>;
  index: number;
  choose(at: number): void;
}): ReactNode {
  const { items, index, choose } = props;
  const nextFailed = items.failed.find((at) => at > index) ?? items.failed[0];
  return (
    <div className="row items">
      <TextField
        label={`Item, from 0 to ${items.begun - 1}`}
        type="number"
        value={index}
        onChange={({ target }) => choose(Math.max(0, Math.min(Math.trunc(Number(target.value)), items.begun - 1)))}
      />
      {nextFailed !== undefined && <Button onClick={() => choose(nextFailed)}>Next that failed</Button>}
    </div>
  );
}

/** The input, output, attempts and log of a step, or of one of its items. */
function StepDetails({ run, step, stepKey }: { run: RunOutline; step: OutlineStep; stepKey: string }): ReactNode {
  const read = async (): Promise<RunStep> => (await api.runs.get(run.id, { step: stepKey })).steps[stepKey] as RunStep;
  const isOpen = step.status === "running" || step.status === "waiting";
  const query = useQuery({
    queryKey: ["step", run.id, stepKey, step.status, step.endedAt],
    queryFn: read,
    refetchInterval: isOpen && 2 * SECOND,
    placeholderData: keepPreviousData,
  });
  return (
    <Loaded from={query}>
      {(detail) => (
        <>
          {stepKey !== step.id && (
            <>
              <div className="row">
                <h3>{stepKey}</h3>
                <StepStatus of={detail} />
              </div>
              <Failure of={detail} />
            </>
          )}
          <Waiting {...{ run, step, detail }} />
          {detail.status === "simulated" && <Notice tone="busy">This call was checked, and not sent.</Notice>}
          <Subsection title="Input">{detail.input !== undefined && <Json value={detail.input} />}</Subsection>
          <Subsection title="Output">{detail.output !== undefined && <Json value={detail.output} />}</Subsection>
          <Subsection title="Attempts">{detail.attempts.length > 1 && <Attempts of={detail} />}</Subsection>
          <Subsection title="Log">{detail.log.length > 0 && <Log lines={detail.log} />}</Subsection>
        </>
      )}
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
