import "./runs.css";
import type { ReactNode } from "react";
import { Link, useParams } from "react-router";
import type { RunOutline } from "../../client/index.ts";
import type { OutlineStep } from "../../proto/workflow/api.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { useRun } from "../data/queries.ts";
import { Badge, Status } from "../ui/badge.tsx";
import { Json } from "../ui/code.tsx";
import { formatCount } from "../ui/format.ts";
import { Page, Section } from "../ui/page.tsx";
import { Loaded, Notice } from "../ui/states.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";
import { Time } from "../ui/time.tsx";
import { Graph, useSelectedStep } from "../workflows/graph/graph.tsx";
import {
  durationOf,
  hasFailed,
  parseKey,
  runPath,
  type ShownStatus,
  statusOf,
  toneOfStep,
  versionPath,
} from "../workflows/steps.ts";
import { RunActions } from "./actions.tsx";
import { StepPanel } from "./step-panel.tsx";
import { Timeline } from "./timeline.tsx";

const TABS = { graph: "Graph", timeline: "Timeline", values: "Inputs and outputs" };

export default function RunPage(): ReactNode {
  const id = useParams().id as string;
  const outline = useRun(id);
  const { data } = outline;
  const tab = useTab(TABS);
  return (
    <Page
      title={data ? `${data.dry ? "Dry run" : "Run"} of ${data.workflow}` : "Run"}
      parent={data && { label: data.workflow, to: `/workflows/${data.workflow}?tab=runs` }}
      badges={
        <span role="status" aria-label="Status of the run">
          {data && <Status of={data.held ? "held" : data.status} />}
        </span>
      }
      description={data && <Origin of={data} />}
      actions={data && <RunActions run={data} />}
    >
      <Loaded from={outline}>
        {(run) => (
          <>
            {run.held && (
              <Notice tone="warn">This run was restored from a backup. It takes no step until it is released.</Notice>
            )}
            {run.error && !run.steps.some(hasFailed) && (
              <Notice tone={toneOfStep(run.status)}>{run.error.detail}</Notice>
            )}
            <Refusals of={run} />
            <div className="run-tabs">
              <Tabs label="Views of the run" tabs={TABS} />
              <Counts of={run} />
            </div>
            {tab === "graph" && <Steps key={id} of={run} />}
            {tab === "timeline" && <Timeline run={run} />}
            {tab === "values" && <Values of={run} />}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Origin({ of: run }: { of: RunOutline }): ReactNode {
  const { id, workflow, version, startedBy, startedAt, resumedAt, endedAt, parent } = run;
  return (
    <>
      {version > 0 ? <Link to={versionPath(workflow, version)}>Version {version}</Link> : "A draft"}, started by{" "}
      {parent ? <Link to={runPath(parent)}>{startedBy}</Link> : startedBy} <Time at={startedAt} />
      {resumedAt && (
        <>
          , resumed <Time at={resumedAt} />
        </>
      )}
      {endedAt && `, took ${durationOf(run)}${resumedAt ? " from its first start" : ""}`} · <code>{id}</code>
    </>
  );
}

/** A run succeeds although a person said no, and its status alone would hide that. */
function Refusals({ of: { steps } }: { of: RunOutline }): ReactNode {
  const rejected = steps.filter(({ outcome }) => outcome === "rejected").map(({ id }) => id);
  return (
    rejected.length > 0 && (
      <Notice tone="warn">A person said no at {rejected.join(", ")}. Steps that need that yes are skipped.</Notice>
    )
  );
}

function Counts({ of: { steps } }: { of: RunOutline }): ReactNode {
  const counts = new Map<ShownStatus, number>();
  for (const status of steps.map(statusOf)) counts.set(status, (counts.get(status) ?? 0) + 1);
  return (
    <div className="row">
      {[...counts].sort().map(([status, count]) => (
        <Link key={status} to={`?tab=timeline&status=${status}`} preventScrollReset>
          <Badge tone={toneOfStep(status)}>{`${formatCount(count)} ${status.replace("_", " ")}`}</Badge>
        </Link>
      ))}
    </div>
  );
}

function Steps({ of: run }: { of: RunOutline }): ReactNode {
  const [chosen, choose] = useSelectedStep();
  const { steps } = run;
  const [name, place] = parseKey(chosen ?? "");
  const named = steps.find(({ id }) => id === name);
  // A step that repeats or has items is "running" while one of those waits.
  const waiting = steps.find(
    ({ status }) => status === "waiting" || (status === "running" && run.status === "waiting"),
  );
  const step = named ?? steps.find(hasFailed) ?? waiting ?? steps[0];
  return (
    <div className="beside-graph">
      <Graph steps={steps} selected={step?.id as string} onSelect={choose} />
      <StepPanel run={run} step={step as OutlineStep} place={named ? place : {}} choose={choose} />
    </div>
  );
}

function Values({ of: { id, status } }: { of: RunOutline }): ReactNode {
  return (
    <Loaded from={useRead(["run values", id, status], () => api.runs.values(id), { everyMs: false })}>
      {({ inputs, outputs, trigger }) => (
        <div className="columns">
          {Object.entries({ Inputs: inputs, Outputs: outputs, Trigger: trigger }).map(([title, value]) => (
            <Section key={title} title={title}>
              {value === undefined ? <p className="muted">None.</p> : <Json value={value} />}
            </Section>
          ))}
        </div>
      )}
    </Loaded>
  );
}
