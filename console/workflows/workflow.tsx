import type { ReactNode } from "react";
import { Link, useNavigate, useParams } from "react-router";
import type { RunSummary, WorkflowDetail } from "../../client/index.ts";
import { Asks } from "../approvals/asks.tsx";
import { api } from "../data/api.ts";
import { useAction, useFilters } from "../data/hooks.ts";
import { useWorkflow } from "../data/queries.ts";
import { useMay } from "../data/session.ts";
import { RunTable } from "../runs/run-table.tsx";
import { Badge, Status } from "../ui/badge.tsx";
import { Button } from "../ui/button.tsx";
import { Code } from "../ui/code.tsx";
import { Facts, Page } from "../ui/page.tsx";
import { ErrorNotice, Loaded, Notice } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";
import { Time } from "../ui/time.tsx";
import { Graph, useSelectedStep } from "./graph/graph.tsx";
import { StartButton } from "./start.tsx";
import { describeStep, runPath, type StepView, versionPath } from "./steps.ts";

const TABS = { graph: "Graph", runs: "Runs", asks: "What it may do", source: "Source", versions: "Versions" };

export default function WorkflowPage(): ReactNode {
  const name = useParams().name as string;
  const [{ version }] = useFilters();
  const { data } = useWorkflow(name);
  const number = Number(version) || (data && defaultVersionOf(data));
  const shown = useWorkflow(name, number === data?.latest ? undefined : number);
  const tab = useTab(TABS);
  const navigate = useNavigate();
  const show = ({ id }: RunSummary): void => void navigate(runPath(id));
  const mayUse = useMay()("workflows", name);
  const isPaused = data?.status === "paused";
  const pause = useAction(() => api.workflows[isPaused ? "unpause" : "pause"](name));
  const actions = data && (
    <>
      {mayUse && data.active && (
        <Button busy={pause.isPending} onClick={() => pause.mutate()}>
          {isPaused ? "Unpause" : "Pause"}
        </Button>
      )}
      <StartButton workflow={data} dry onStarted={show} />
      <StartButton workflow={data} onStarted={show} />
    </>
  );
  return (
    <Page
      title={name}
      parent={{ label: "Workflows", to: "/workflows" }}
      badges={data && <Status of={data.status} />}
      description={data?.description}
      actions={actions}
    >
      <ErrorNotice error={pause.error} />
      <Loaded from={shown}>
        {(detail) => (
          <>
            <VersionNotice of={detail} />
            <Tabs label="About the workflow" tabs={TABS} keep={{ version }} />
            {tab === "graph" && <Steps key={`${name} ${detail.version}`} of={detail} />}
            {tab === "runs" && <RunTable workflow={name} />}
            {tab === "asks" && <Asks lines={detail.asks} />}
            {tab === "source" && <Source of={detail} />}
            {tab === "versions" && <Versions of={detail} />}
          </>
        )}
      </Loaded>
    </Page>
  );
}

/** The one that waits for approval, or else the one that runs. */
function defaultVersionOf({ active, latest, approval }: WorkflowDetail): number {
  return approval ? latest : (active ?? latest);
}

function VersionNotice({ of: { name, version, active, latest, approval } }: { of: WorkflowDetail }): ReactNode {
  if (version === active && version === latest) return null;
  const named = (number: number): ReactNode =>
    number === version ? `Version ${number}` : <Link to={versionPath(name, number)}>Version {number}</Link>;
  return (
    <Notice tone={version === active ? "neutral" : "warn"}>
      This page shows version {version}
      {version === active ? ", which is in force. " : ". "}
      {active === undefined && "No version is in force. "}
      {active !== undefined && active !== version && <>{named(active)} is in force, and new runs get it. </>}
      {latest !== active && (
        <>
          {named(latest)} {approval ? "waits for approval." : "is not approved. Add it again to ask anew."}{" "}
          {approval && <Link to={`/approvals/${approval}`}>Review the request</Link>}
        </>
      )}
    </Notice>
  );
}

function Steps({ of: workflow }: { of: WorkflowDetail }): ReactNode {
  const { steps, version, active, latest, owner, triggers, nextRunAt, approved } = workflow;
  // The triggers are those of the version in force, or with none, of the latest.
  const isCurrent = version === (active ?? latest);
  const [chosen, choose] = useSelectedStep();
  const step = steps.find(({ id }) => id === chosen) ?? (steps[0] as StepView);
  return (
    <div className="beside-graph">
      <Graph steps={steps} selected={step.id} onSelect={choose} />
      <div className="stack">
        <section className="card stack" aria-label="Step">
          <h2>{step.id}</h2>
          <Facts of={{ Does: describeStep(step), Until: step.until, After: step.needs.join(", ") }} />
        </section>
        <div className="card">
          <Facts
            of={{
              Version: version,
              Starts: isCurrent && (triggers.join(", ") || "when asked"),
              "Next run": isCurrent && nextRunAt && <Time at={nextRunAt} />,
              From: owner === "file" ? "pcx.yaml" : "the API",
              Approval: isCurrent && approved && <Link to={`/approvals/${approved}`}>{approved}</Link>,
            }}
          />
        </div>
      </div>
    </div>
  );
}

function Source({ of: { version, source } }: { of: WorkflowDetail }): ReactNode {
  return (
    <>
      <h2>Version {version}</h2>
      <Code text={source} copy />
    </>
  );
}

function Versions({ of: { name, versions, active, latest, approval } }: { of: WorkflowDetail }): ReactNode {
  const columns: Column<WorkflowDetail["versions"][number]>[] = [
    {
      title: "Version",
      cell: ({ number }) => (
        <>
          <Link className="row-link" to={versionPath(name, number)}>
            Version {number}
          </Link>{" "}
          {number === active && <Badge tone="good">in force</Badge>}
          {number === latest && number !== active && (
            <Badge tone={approval ? "warn" : "bad"}>{approval ? "waits for approval" : "not approved"}</Badge>
          )}
        </>
      ),
    },
    { title: "Added by", cell: ({ addedBy }) => addedBy },
    { title: "Added", cell: ({ addedAt }) => <Time at={addedAt} /> },
    { title: "Hash", shape: "fit", minor: true, cell: ({ hash }) => <code>{hash.slice(0, 12)}</code> },
  ];
  return <Table label="Versions" columns={columns} rows={versions.toReversed()} keyOf={({ number }) => number} />;
}
