import type { ReactNode } from "react";
import { SILENT_AFTER_MS } from "../../proto/fleet/presence.ts";
import type { FirewallReport, ProcessStatus } from "../../proto/fleet/report.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { Badge, type Tone } from "../ui/badge.tsx";
import { formatBytes, formatCount, formatMs } from "../ui/format.ts";
import { Section } from "../ui/page.tsx";
import { Loaded, Notice } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Exports } from "./exports.tsx";

const FIREWALL_TONES: Record<FirewallReport["status"], Tone> = {
  current: "good",
  outdated: "warn",
  unverified: "warn",
  missing: "neutral",
};

function statusOf({ silentMs, ready, outbox }: ProcessStatus): ReactNode {
  if (silentMs >= SILENT_AFTER_MS) return <Badge tone="bad">silent for {formatMs(silentMs)}</Badge>;
  if (!ready) return <Badge tone="bad">not ready</Badge>;
  return outbox.dropped > 0 ? <Badge tone="warn">lost records</Badge> : <Badge tone="good">ready</Badge>;
}

function sandboxOf({ node, tiers }: ProcessStatus): ReactNode {
  if (!node) return tiers.includes("node") && <Badge>not known</Badge>;
  const { holds, mechanism } = node.sandbox;
  return <span title={mechanism}>{holds ? <Badge tone="good">holds</Badge> : <Badge tone="bad">fails</Badge>}</span>;
}

function firewallOf({ firewall }: ProcessStatus): ReactNode {
  if (!firewall) return null;
  const drops = Object.values(firewall.drops ?? {}).reduce((sum, count) => sum + count, 0);
  return (
    <span title={firewall.detail}>
      <Badge tone={FIREWALL_TONES[firewall.status]}>{firewall.status}</Badge>
      {drops > 0 && <small> {formatCount(drops)} dropped</small>}
    </span>
  );
}

const COLUMNS: Column<ProcessStatus>[] = [
  {
    title: "Process",
    shape: "fill",
    cell: ({ name, tiers, version }) => (
      <>
        <strong>{name}</strong> <span className="muted">{`${tiers.join(", ")} · ${version}`}</span>
      </>
    ),
  },
  { title: "Status", shape: "fit", cell: statusOf },
  { title: "Sandbox", shape: "fit", cell: sandboxOf },
  { title: "Firewall", shape: "fit", cell: firewallOf },
  { title: "Requests/s", shape: "number", minor: true, cell: ({ load }) => formatCount(load.perSecond) },
  { title: "Open", shape: "number", minor: true, cell: ({ load }) => formatCount(load.open) },
  { title: "CPU", shape: "number", minor: true, cell: ({ load }) => `${Math.round(load.cpu * 100)}%` },
  { title: "Memory", shape: "number", minor: true, cell: ({ load }) => formatBytes(load.rssBytes) },
  { title: "Lag", shape: "number", minor: true, cell: ({ lag }) => lag },
];

export function Fleet(): ReactNode {
  const status = useRead(["status"], () => api.status(), { everyMs: 5 * SECOND });
  return (
    <>
      <Section title="Fleet">
        <Loaded from={status}>
          {({ processes }) => {
            const warnings = processes.flatMap(({ name, warnings }) =>
              warnings.map((warning) => `${name}: ${warning}`),
            );
            return (
              <>
                <Table label="Processes" columns={COLUMNS} rows={processes} keyOf={({ name }) => name} />
                {warnings.length > 0 && <Notice tone="warn">{warnings.join("\n")}</Notice>}
              </>
            );
          }}
        </Loaded>
      </Section>
      <Exports of={status.data?.exports} />
    </>
  );
}
