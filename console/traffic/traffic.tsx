import type { ReactNode } from "react";
import { Link } from "react-router";
import type { LogQuery } from "../../proto/api/admin.ts";
import { useFilters } from "../data/hooks.ts";
import { LogTable } from "../logs/log-table.tsx";
import { WHY_UNLOGGED } from "../logs/use-log.ts";
import { Page } from "../ui/page.tsx";
import { SelectFilter, TextFilter } from "../ui/paging.tsx";
import { Empty } from "../ui/states.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";

const TABS = { requests: "Requests", refusals: "Refusals", calls: "Tool calls", models: "Model calls" };
const LOGS: Record<keyof typeof TABS, LogQuery> = {
  requests: {},
  refusals: { denied: true, limited: true },
  calls: { calls: true },
  models: { usage: true },
};
const STATUSES = {
  "": "Any status",
  "2xx": "2xx",
  "3xx": "3xx",
  "4xx": "4xx",
  401: "401",
  403: "403",
  429: "429",
  "5xx": "5xx",
};
const SPANS = { "": "Any time", "5min": "Last 5 minutes", "1h": "Last hour", "24h": "Last day" };

export default function Traffic(): ReactNode {
  const [{ caller, connection, status, since, requestId }] = useFilters();
  const tab = useTab(TABS);
  const filters = { caller, connection, status, since, requestId };
  const empty = Object.values(filters).some(Boolean) ? (
    <Empty title="Nothing matches" action={<Link to={`?tab=${tab}`}>Clear the filters</Link>}>
      {requestId || status === "401" ? WHY_UNLOGGED : "A name must be given whole."}
    </Empty>
  ) : (
    <Empty title={`No ${TABS[tab].toLowerCase()} yet`}>They show here as they happen.</Empty>
  );
  return (
    <Page title="Traffic" description="What went through the fleet, newest first.">
      <Tabs label="Log" tabs={TABS} keep={filters} />
      <div className="filters">
        <TextFilter name="caller" label="Caller" />
        <TextFilter name="connection" label="Connection" />
        <TextFilter name="requestId" label="Request id" />
        <SelectFilter name="status" label="Status" options={STATUSES} />
        <SelectFilter name="since" label="Time" options={SPANS} />
      </div>
      <LogTable query={{ ...LOGS[tab], ...filters }} empty={empty} />
    </Page>
  );
}
