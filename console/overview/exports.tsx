import type { ReactNode } from "react";
import type { ExportStatus } from "../../proto/telemetry/export.ts";
import { MINUTE } from "../../proto/units.ts";
import { useSession } from "../data/session.ts";
import { Badge } from "../ui/badge.tsx";
import { formatMs, formatWhole } from "../ui/format.ts";
import { Section } from "../ui/page.tsx";
import { Notice } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Time } from "../ui/time.tsx";

/** Records wait a few seconds to be batched, which is no fault. */
const BEHIND_AFTER_MS = MINUTE;

function statusOf({ problem, lagMs, gaps }: ExportStatus): ReactNode {
  if (problem) return <Badge tone="bad">failing</Badge>;
  if (lagMs >= BEHIND_AFTER_MS) return <Badge tone="warn">behind</Badge>;
  return Object.keys(gaps).length > 0 ? <Badge tone="warn">has gaps</Badge> : <Badge tone="good">current</Badge>;
}

const nameOf = ({ export: name, log }: ExportStatus): string => `${name}: ${log}`;

const COLUMNS: Column<ExportStatus>[] = [
  { title: "Export and log", shape: "fill", cell: nameOf },
  { title: "Status", shape: "fit", cell: statusOf },
  { title: "Lag", shape: "number", cell: ({ lagMs }) => (lagMs > 0 ? formatMs(lagMs) : "None") },
  { title: "Records sent", shape: "number", minor: true, cell: ({ sent }) => formatWhole(sent) },
];

/** It shows nothing where the workspace declares no export. */
export function Exports({ of = [] }: { of: readonly ExportStatus[] | undefined }): ReactNode {
  const { workspace } = useSession();
  const own = of.filter((status) => status.workspace === workspace);
  if (own.length === 0) return null;
  return (
    <Section title="Exports" description="The lag is the age of the oldest record that waits to be sent.">
      <Table label="Exports" columns={COLUMNS} rows={own} keyOf={nameOf} />
      {own.map((status) => (
        <Warnings key={nameOf(status)} of={status} />
      ))}
    </Section>
  );
}

function Warnings({ of }: { of: ExportStatus }): ReactNode {
  return (
    <>
      {of.problem && (
        <Notice tone="bad">
          {nameOf(of)} began to fail <Time at={of.problem.since} />: {of.problem.detail}
        </Notice>
      )}
      {Object.entries(of.gaps).map(([cause, { records, at, detail }]) => (
        <Notice key={cause} tone="warn">
          {nameOf(of)} lacks {records > 0 ? formatWhole(records) : "some"} records ({cause}). The last gap was found{" "}
          <Time at={at} />: {detail}
        </Notice>
      ))}
    </>
  );
}
