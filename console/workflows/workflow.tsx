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
import { describeStep, runPath, type StepView } from "./steps.ts";

const TABS = { graph: "Graph", runs: "Runs", asks: "What it may do", source: "Source", versions: "Versions" };

export default function WorkflowPage(): ReactNode {
  const name = useParams().name as string;
  const workflow = useWorkflow(name);
  const { data } = workflow;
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
      <Loaded from={workflow}>
        {(detail) => (
          <>
            <InactiveVersionNotice of={detail} />
            <Tabs label="About the workflow" tabs={TABS} />
            {tab === "graph" && <Steps key={`${name} ${detail.version}`} of={detail} />}
            {tab === "runs" && <RunTable workflow={name} />}
            {tab === "asks" && <Asks lines={detail.asks} />}
            {tab === "source" && <Source name={name} />}
            {tab === "versions" && <Versions of={detail} />}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function InactiveVersionNotice({ of: { active, latest, approval } }: { of: WorkflowDetail }): ReactNode {
  if (active === latest) return null;
  return (
    <Notice tone="warn">
      Version {latest}, which is shown here, {approval ? "waits for approval" : "is not approved"}.{" "}
      {active && `New runs get version ${active}. `}
      {approval ? <Link to={`/approvals/${approval}`}>Review the request</Link> : "Add it again to ask anew."}
    </Notice>
  );
}

function Steps({ of: workflow }: { of: WorkflowDetail }): ReactNode {
  const { steps, version, owner, triggers, nextRunAt, approved } = workflow;
  const [chosen, choose] = useSelectedStep();
  const step = steps.find(({ id }) => id === chosen) ?? (steps[0] as StepView);
  return (
    <div className="beside-graph">
      <Graph steps={steps} selected={step.id} onSelect={choose} />
      <div className="stack">
        <section className="card stack" aria-label="Step">
          <h2>{step.id}</h2>
          <Facts of={{ Does: describeStep(step), After: step.needs.join(", ") }} />
        </section>
        <div className="card">
          <Facts
            of={{
              Version: version,
              Starts: triggers.join(", ") || "when asked",
              "Next run": nextRunAt && <Time at={nextRunAt} />,
              From: owner === "file" ? "pcx.yaml" : "the API",
              Approval: approved && <Link to={`/approvals/${approved}`}>{approved}</Link>,
            }}
          />
        </div>
      </div>
    </div>
  );
}

function Source({ name }: { name: string }): ReactNode {
  const [{ version }] = useFilters();
  return (
    <Loaded from={useWorkflow(name, Number(version) || undefined)}>
      {(detail) => (
        <>
          <h2>Version {detail.version}</h2>
          <Code text={detail.source} copy />
        </>
      )}
    </Loaded>
  );
}

function Versions({ of: { versions, active } }: { of: WorkflowDetail }): ReactNode {
  const columns: Column<WorkflowDetail["versions"][number]>[] = [
    {
      title: "Version",
      cell: ({ number }) => (
        <>
          <Link className="row-link" to={`?tab=source&version=${number}`}>
            Version {number}
          </Link>{" "}
          {number === active && <Badge tone="good">in force</Badge>}
        </>
      ),
    },
    { title: "Added by", cell: ({ addedBy }) => addedBy },
    { title: "Added", cell: ({ addedAt }) => <Time at={addedAt} /> },
    { title: "Hash", shape: "fit", minor: true, cell: ({ hash }) => <code>{hash.slice(0, 12)}</code> },
  ];
  return <Table label="Versions" columns={columns} rows={versions.toReversed()} keyOf={({ number }) => number} />;
}
