import { type ReactNode, useState } from "react";
import type { Caller, TokenInfo } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useGatewayUrl } from "../../data/queries.ts";
import { useSession } from "../../data/session.ts";
import type { FormValues } from "../../forms/fields.ts";
import { Badge, Status } from "../../ui/badge.tsx";
import { Button } from "../../ui/button.tsx";
import { Code } from "../../ui/code.tsx";
import { ActionButton, Dialog } from "../../ui/dialog.tsx";
import { curlCommand } from "../../ui/format.ts";
import { SelectField } from "../../ui/inputs.tsx";
import { Section } from "../../ui/page.tsx";
import { PagedTable } from "../../ui/paged-table.tsx";
import { Empty, Notice } from "../../ui/states.tsx";
import type { Column } from "../../ui/table.tsx";
import { Time } from "../../ui/time.tsx";

const LIFETIMES = { "90d": "In 90 days", "30d": "In 30 days", "1d": "In a day", "365d": "In a year", "": "Never" };

const COLUMNS: Column<TokenInfo>[] = [
  {
    title: "Id",
    shape: "fill",
    cell: ({ id, owner }) => (
      <>
        <span className="mono">{id}</span> {owner === "file" && <Badge>pcx.yaml</Badge>}
      </>
    ),
  },
  { title: "Status", shape: "fit", cell: ({ status }) => <Status of={status} /> },
  { title: "Created", shape: "fit", minor: true, cell: ({ createdAt }) => <Time at={createdAt} /> },
  {
    title: "Expires",
    shape: "fit",
    minor: true,
    cell: ({ expiresAt }) => (expiresAt ? <Time at={expiresAt} /> : "Never"),
  },
];

const REVOKE: Column<TokenInfo> = {
  title: "Action",
  shape: "number",
  cell: ({ id, status }) =>
    status === "active" && (
      <ActionButton label="Revoke" kind="danger" title={`Revoke token ${id}?`} act={() => api.tokens.revoke(id)}>
        <p>It is refused within a second, open streams included. This cannot be undone.</p>
      </ActionButton>
    ),
};

export function Tokens({ of: caller }: { of: Caller }): ReactNode {
  const { can } = useSession();
  const [issued, setIssued] = useState<string>();
  const issue = async ({ expiresIn }: FormValues): Promise<void> =>
    setIssued((await api.tokens.create({ caller: caller.name, expiresIn })).token);
  const button = can.administer && (
    <ActionButton
      label="Create a token"
      kind="primary"
      title={`Create a token for ${caller.name}`}
      confirm="Create"
      act={issue}
    >
      <SelectField label="Expires" name="expiresIn" options={LIFETIMES} />
    </ActionButton>
  );
  return (
    <Section title="Tokens" description="To rotate one, issue the new before you revoke the old." actions={button}>
      <PagedTable
        label="Tokens"
        source={["tokens", caller.name]}
        read={({ after, limit }) => api.tokens.list({ caller: caller.name, after, limit })}
        columns={can.administer ? [...COLUMNS, REVOKE] : COLUMNS}
        keyOf={({ id }) => id}
        empty={<Empty title="No tokens yet">This caller can send nothing until it has one.</Empty>}
      />
      {issued && <Issued token={issued} caller={caller} onClose={() => setIssued(undefined)} />}
    </Section>
  );
}

function Issued({ token, caller, onClose }: { token: string; caller: Caller; onClose(): void }): ReactNode {
  const gateway = useGatewayUrl();
  const connection = caller.connections?.find((right) => typeof right === "string" && !right.includes("*"));
  return (
    <Dialog title={`The token for ${caller.name}`} onClose={onClose}>
      <Notice tone="warn">Copy it now. pcx keeps only its hash, and cannot show it again.</Notice>
      <Code copy text={token} />
      {connection && <p>To make a call with it:</p>}
      {connection && <Code copy text={curlCommand(gateway, connection as string, token)} />}
      <div className="row end">
        <Button kind="primary" onClick={onClose}>
          Done
        </Button>
      </div>
    </Dialog>
  );
}
