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
import { TextField } from "../ui/field.tsx";
import { formatCount } from "../ui/format.ts";
import { Facts } from "../ui/page.tsx";
import { Loaded, Notice } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { durationOf, runPath, toneOfStep, whatItDoes } from "../workflows/steps.ts";
import { SignalButton } from "./actions.tsx";

const SHOWN_NEEDS = 12;

interface PanelProps {
  readonly run: RunOutline;
  readonly step: OutlineStep;
  /** Of a forEach. Default: the first that failed, or else the first. */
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
          Does: whatItDoes(step),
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
      <Work key={key} {...{ run, step }} stepKey={key} />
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

/** What a step, or one of its items, was given, gave and logged. */
function Work({ run, step, stepKey }: { run: RunOutline; step: OutlineStep; stepKey: string }): ReactNode {
  const read = async (): Promise<RunStep> => (await api.runs.get(run.id, { step: stepKey })).steps[stepKey] as RunStep;
  const isOpen = step.status === "running" || step.status === "waiting";
  const work = useQuery({
    queryKey: ["step", run.id, stepKey, step.status, step.endedAt],
    queryFn: read,
    refetchInterval: isOpen && 2 * SECOND,
    placeholderData: keepPreviousData,
  });
  return (
    <Loaded from={work}>
      {(done) => (
        <>
          {stepKey !== step.id && (
            <>
              <div className="row">
                <h3>{stepKey}</h3>
                <StepStatus of={done} />
              </div>
              <Failure of={done} />
            </>
          )}
          <Waiting {...{ run, step, done }} />
          {done.status === "simulated" && <Notice tone="busy">This call was checked, and not sent.</Notice>}
          <Part title="Input">{done.input !== undefined && <Json value={done.input} />}</Part>
          <Part title="Output">{done.output !== undefined && <Json value={done.output} />}</Part>
          <Part title="Attempts">{done.attempts.length > 1 && <Attempts of={done} />}</Part>
          <Part title="Log">{done.log.length > 0 && <Log lines={done.log} />}</Part>
        </>
      )}
    </Loaded>
  );
}

function Waiting({ run, step, done }: { run: RunOutline; step: OutlineStep; done: RunStep }): ReactNode {
  const isWaiting = done.status === "waiting";
  if (!isWaiting && !done.approval && !done.run) return null;
  return (
    <div className="row">
      {done.approval && <LinkButton to={`/approvals/${done.approval}`}>Open the question</LinkButton>}
      {done.run && <LinkButton to={runPath(done.run)}>Open the run that it called</LinkButton>}
      {isWaiting && step.kind === "signal" && <SignalButton run={run} signal={step.does} />}
      {isWaiting && done.wakesAt && (
        <span className="muted">
          Waits until <Time at={done.wakesAt} as="clock" />
        </span>
      )}
    </div>
  );
}

function Part({ title, children }: { title: string; children: ReactNode }): ReactNode {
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
