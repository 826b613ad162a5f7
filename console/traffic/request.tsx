import type { ReactNode } from "react";
import { Link, useLocation, useParams } from "react-router";
import type { LogRecord } from "../../proto/api/admin.ts";
import { stringifyJson } from "../../proto/json.ts";
import { exactDollars } from "../../proto/models/money.ts";
import { useFilters, useRead } from "../data/hooks.ts";
import { useSession } from "../data/session.ts";
import { Manner, Outcome, Records, recordKey, summaryOf } from "../logs/log-table.tsx";
import { searchLog, WHY_UNLOGGED } from "../logs/use-log.ts";
import { Budgets } from "../spend/budgets.tsx";
import { Json } from "../ui/code.tsx";
import { formatBytes, formatMs, formatWhole } from "../ui/format.ts";
import { Facts, Page, Section } from "../ui/page.tsx";
import { Empty, Loaded, Notice } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { Allow } from "./allow.tsx";

/** Its tool calls, traffic and model calls, oldest first. A refused call is found twice, and kept once. */
async function recordsOf(requestId: string): Promise<LogRecord[]> {
  const pages = await Promise.all(
    [{ calls: true }, {}, { usage: true }].map((log) => searchLog({ ...log, requestId })),
  );
  const distinct = new Map(pages.flatMap(({ items }) => items).map((record) => [stringifyJson(record), record]));
  return [...distinct.values()].sort((a, b) => a.at.localeCompare(b.at));
}

export default function Request(): ReactNode {
  const { id = "" } = useParams();
  const { can } = useSession();
  const [{ record: place }] = useFilters();
  const all = useRead(["request", id], () => recordsOf(id), { everyMs: false });
  // The link that led here passes its record as router state, so the page need not wait for the search.
  const record: LogRecord | undefined =
    useLocation().state ??
    all.data?.find((each) => recordKey(each) === place) ??
    all.data?.findLast(({ verdict }) => verdict === "denied") ??
    all.data?.[0];
  return (
    <Page
      title={record ? titleOf(record) : "Request"}
      parent={{ label: "Traffic", to: "/traffic" }}
      badges={
        record && (
          <>
            <Outcome of={record} /> <Manner of={record} />
          </>
        )
      }
      description={<span className="mono lines">{record ? summaryOf(record) : id}</span>}
    >
      {record && <Details of={record} />}
      {record && can.administer && ["denied", "reported"].includes(record.verdict ?? "") && <Allow refusal={record} />}
      {record?.rule === "budget" && <Budgets of={{ caller: record.caller, connection: record.connection }} />}
      <Loaded from={all}>
        {(records) => (
          <>
            {!record && <Empty title="No record of this request">{WHY_UNLOGGED}</Empty>}
            {records.length > 1 && (
              <Section title="All that this request led to">
                <Records of={records} />
              </Section>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function titleOf(record: LogRecord): string {
  if (record.verdict === "denied" || record.verdict === "limited") return "Refusal";
  if ("tool" in record) return "Tool call";
  return "model" in record ? "Model call" : "Request";
}

const mono = (text: unknown): ReactNode => text !== undefined && <span className="mono lines">{String(text)}</span>;

function linkTo(section: string, name: unknown): ReactNode {
  return typeof name === "string" && <Link to={`/${section}/${encodeURIComponent(name)}`}>{name}</Link>;
}

function amount(value: unknown, format: (value: number) => string): string | undefined {
  return typeof value === "number" ? format(value) : undefined;
}

function Details({ of }: { of: LogRecord }): ReactNode {
  const { host, port, run, step, caller, tokenId } = of;
  const stepPath = `/runs/${encodeURIComponent(run ?? "")}?${new URLSearchParams(step ? { step } : {})}`;
  return (
    <>
      {of.detail && <Notice tone={of.verdict === "reported" ? "warn" : "bad"}>{of.detail}</Notice>}
      <div className="columns">
        <Facts
          of={{
            // A caller with no token is the owner, a module or a workflow, and has no page to link to.
            Caller: tokenId ? linkTo("callers", caller) : caller,
            "Sent by": of.sender,
            Connection: linkTo("connections", of.connection),
            Name: mono(host && port ? `${host}:${port}` : host),
            Addresses: mono(of.addresses?.join("\n") ?? of.address),
            "Decided by": mono(of.rule),
            Tunnel: of.tunnel && <Link to={`/traffic/${encodeURIComponent(of.tunnel)}`}>Intercepted</Link>,
            Certificate: of.intercepted && (of.tunnel || of.method === "CONNECT") && (
              <Link to="/connections/_ca">From pcx's CA</Link>
            ),
            Approval: of.approval && (
              <Link to={`/approvals/${encodeURIComponent(of.approval)}`}>A person was asked</Link>
            ),
            "gRPC status": mono(of.grpcStatus),
            Failure: mono(of.code ?? of.error),
            Module: linkTo("modules", of.module),
            Workflow: linkTo("workflows", of.workflow),
            Step: run && <Link to={stepPath}>{step ? `${step}, in run ${run}` : `Run ${run}`}</Link>,
            Masked: of.masked && "The reply held a secret, which pcx masked",
            "Tokens in": amount(of.inputTokens, formatWhole),
            "Tokens cached": amount(of.cachedTokens, formatWhole),
            "Cache writes": amount(of.cacheWriteTokens, formatWhole),
            "Tokens out": amount(of.outputTokens, formatWhole),
            Cost: of.cost === null ? "Unknown: the model has no price" : amount(of.cost, exactDollars),
          }}
        />
        <Facts
          of={{
            Time: <Time at={of.at} as="exact" />,
            Took: amount(of.totalMs, formatMs),
            Queued: amount(of.queuedMs, formatMs),
            "To first reply": amount(of.headersMs ?? of.firstTokenMs, formatMs),
            Sent: amount(of.requestBytes, formatBytes),
            Received: amount(of.replyBytes, formatBytes),
            From: mono(of.client),
            Token: mono(tokenId),
            Subject: mono(of.subject),
            Gateway: of.gateway,
            "Request id": mono(of.requestId),
          }}
        />
      </div>
      <details>
        <summary>The record as JSON</summary>
        <Json copy value={of} />
      </details>
    </>
  );
}
