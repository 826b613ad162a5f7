import type { ReactNode } from "react";
import { Link, useParams } from "react-router";
import type { Approval, ModuleInfo, Tool } from "../../client/index.ts";
import type { RightsSpec } from "../../proto/config/caller.ts";
import { shortName } from "../../proto/module/declaration.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { useModule } from "../data/queries.ts";
import { useSession } from "../data/session.ts";
import { LogTable } from "../logs/log-table.tsx";
import { Badge, EffectBadge, Status } from "../ui/badge.tsx";
import { ActionButton } from "../ui/dialog.tsx";
import { Facts, Page, Section } from "../ui/page.tsx";
import { Empty, Loaded, Notice } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";
import { describeRights, type GrantRow, grantsOf, originOf } from "./grants.ts";
import { Settings } from "./settings.tsx";
import { Versions } from "./versions.tsx";

const RUNS_ON = { host: "the host", gateway: "a gateway", node: "a node, in a sandbox" };

const OPERATION: Column<Tool> = {
  title: "Sends",
  shape: "fit",
  minor: true,
  cell: ({ operation }) => <code>{operation}</code>,
};

const GRANTS: Column<GrantRow>[] = [
  { title: "Grant", shape: "fit", cell: ({ title }) => title },
  { title: "Asks for", cell: ({ asked }) => <span className="lines">{asked.join("\n") || "nothing"}</span> },
  {
    title: "Was given",
    cell: ({ given, isMissing }) => (
      <span className="lines">
        {given.join("\n") || "nothing"} {isMissing && <Badge tone="bad">less than it asks for</Badge>}
      </span>
    ),
  },
];

export default function ModulePage(): ReactNode {
  const name = useParams().name as string;
  const read = useModule(name);
  const { data } = read;
  const hasSettings = Object.keys(data?.settingsSchema?.properties ?? {}).length > 0;
  const tabs: Record<string, string> = {
    overview: "Overview",
    ...(hasSettings && { settings: "Settings" }),
    ...(data?.versions && { versions: "Versions" }),
    calls: "Calls",
    log: "Log",
  };
  const tab = useTab(tabs);
  return (
    <Page
      title={name}
      parent={{ label: "Modules", to: "/modules" }}
      badges={data && <Status of={data.status} />}
      description={data?.description}
      actions={data && <EnableButton of={data} />}
    >
      <Loaded from={read}>
        {(module) => (
          <>
            <ModuleNotice of={module} />
            <Tabs label="About the module" tabs={tabs} />
            {tab === "overview" && <Overview of={module} />}
            {tab === "settings" && <Settings key={name} module={module} />}
            {tab === "versions" && <Versions module={module} />}
            {tab === "calls" && <LogTable query={{ module: name, calls: true }} />}
            {tab === "log" && <LogTable query={{ module: name }} />}
          </>
        )}
      </Loaded>
    </Page>
  );
}

const CHANGED_TOOLS = "Its list of tools has changed. Those that are new or differ wait for approval.";

function ModuleNotice({ of: { name, problem, status, source, versions } }: { of: ModuleInfo }): ReactNode {
  const read = (): Promise<Approval[]> => api.approvals.list({ kind: "tool-list", subject: name });
  const [toolList] = useRead(["tool list", name], read, { enabled: problem !== undefined }).data ?? [];
  const version = versions?.find((each) => each.status === "pending");
  const approval = version?.approval ?? toolList?.id;
  if (!version && !problem) return null;
  return (
    <Notice tone={version || status === "ready" ? "warn" : "bad"}>
      <p>
        {version
          ? `Version ${version.version} waits for approval.`
          : toolList && status === "ready"
            ? CHANGED_TOOLS
            : problem}
      </p>
      <p className="row">
        {approval && <Link to={`/approvals/${approval}`}>Review the request</Link>}
        {source && status === "unavailable" && (
          <Link to={`/connections/${source.connection}`}>Test its connection, or log in</Link>
        )}
      </p>
    </Notice>
  );
}

/** Only for custom modules. The others are enabled and disabled in pcx.yaml. */
function EnableButton({ of: { name, status, versions } }: { of: ModuleInfo }): ReactNode {
  if (!useSession().can.approve || !versions || status === "unapproved") return null;
  return status === "disabled" ? (
    <ActionButton label="Enable" title={`Enable ${name}?`} act={() => api.modules.enable(name)}>
      <p>Its tools can be called again.</p>
    </ActionButton>
  ) : (
    <ActionButton label="Disable" kind="danger" title={`Disable ${name}?`} act={() => api.modules.disable(name)}>
      <p>Every call of its tools is refused until it is enabled again.</p>
    </ActionButton>
  );
}

function ConnectionOf({ connection }: { connection: string }): ReactNode {
  return (
    <>
      <Link to={`/connections/${connection}`}>{connection}</Link>
      <p className="muted">It reaches nothing else. Whoever has one of its tools needs no right to the connection.</p>
    </>
  );
}

function Overview({ of: module }: { of: ModuleInfo }): ReactNode {
  const { name, version, source, runsOn, labels, uses, rights, tools, events } = module;
  const columns: Column<Tool>[] = [
    {
      title: "Tool",
      shape: "fit",
      cell: (tool) => (
        <Link
          className="row-link"
          to={`/modules/${name}/tools/${encodeURIComponent(tool.name.slice(name.length + 1))}`}
        >
          {tool.name}
        </Link>
      ),
    },
    ...(source?.kind === "openapi" ? [OPERATION] : []),
    { title: "Effect", shape: "fit", cell: ({ effect }) => <EffectBadge of={effect} /> },
    { title: "Description", shape: "fill", minor: true, cell: ({ description }) => description },
  ];
  return (
    <>
      <Facts
        of={{
          From: originOf(module),
          Version: version,
          "Runs on": RUNS_ON[runsOn],
          "Node labels": labels?.join(", "),
          "Uses modules": uses?.map(shortName).join(", "),
          ...(source ? { Connection: <ConnectionOf {...source} /> } : describeRights(rights as RightsSpec)),
          Events: events.map((event) => `${name}.${event.name}`).join(", "),
        }}
      />
      {!source && (
        <Section title="Grants">
          <Table
            label="Grants"
            columns={GRANTS}
            rows={grantsOf(module)}
            keyOf={({ title }) => title}
            empty={<p className="muted">It was given none{module.asked && ", and asks for none"}.</p>}
          />
        </Section>
      )}
      <Section title="Tools">
        <Table
          label="Tools"
          columns={columns}
          rows={tools}
          keyOf={(tool) => tool.name}
          empty={<Empty title="It offers no tool now" />}
        />
      </Section>
    </>
  );
}
