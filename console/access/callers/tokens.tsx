import { type ReactNode, useState } from "react";
import type { Caller, TokenInfo } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useRead } from "../../data/hooks.ts";
import { useGatewayUrl } from "../../data/queries.ts";
import { useSession } from "../../data/session.ts";
import type { FormValues } from "../../forms/fields.ts";
import { Fields } from "../../forms/form.tsx";
import { Badge, Status } from "../../ui/badge.tsx";
import { Button } from "../../ui/button.tsx";
import { Code } from "../../ui/code.tsx";
import { ActionButton, Dialog } from "../../ui/dialog.tsx";
import { curlCommand } from "../../ui/format.ts";
import { SelectField } from "../../ui/inputs.tsx";
import { Section } from "../../ui/page.tsx";
import { SlicedTable } from "../../ui/sliced-table.tsx";
import { Empty, Loaded, Notice } from "../../ui/states.tsx";
import type { Column } from "../../ui/table.tsx";
import { Time } from "../../ui/time.tsx";

const LABEL = { path: "label", label: "Label", hint: "Optional. Such as where it is kept." };
const LIFETIMES = { "90d": "In 90 days", "30d": "In 30 days", "1d": "In a day", "365d": "In a year", "": "Never" };

/** All in one cell, so that a phone tells old from new too. */
function Summary({ of: { id, label, owner, exec, createdAt, lastUsedAt } }: { of: TokenInfo }): ReactNode {
  return (
    <>
      <div className="lines">
        {label && <strong>{label} </strong>}
        <span className="mono">{id}</span> {owner === "file" && <Badge>pcx.yaml</Badge>}{" "}
        {exec && <Badge>pcx exec</Badge>}
      </div>
      <small>
        Created <Time at={createdAt} as="clock" />.{" "}
        {lastUsedAt ? (
          <>
            Last used <Time at={lastUsedAt} />.
          </>
        ) : (
          "No use recorded."
        )}
      </small>
    </>
  );
}

const COLUMNS: Column<TokenInfo>[] = [
  { title: "Token", cell: (token) => <Summary of={token} /> },
  { title: "Status", shape: "fit", cell: ({ status }) => <Status of={status} /> },
  {
    title: "Expires",
    shape: "fit",
    minor: true,
    cell: ({ expiresAt }) => (expiresAt ? <Time at={expiresAt} /> : "Never"),
  },
];

function activeAndNewestFirst(one: TokenInfo, other: TokenInfo): number {
  return (
    Number(other.status === "active") - Number(one.status === "active") || other.createdAt.localeCompare(one.createdAt)
  );
}

const REVOKE: Column<TokenInfo> = {
  title: "Action",
  shape: "number",
  cell: (token) =>
    token.status === "active" && (
      <ActionButton label="Revoke" kind="danger" title="Revoke this token?" act={() => api.tokens.revoke(token.id)}>
        <div>
          <Summary of={token} />
        </div>
        <p>It is refused within a second, open streams included. This cannot be undone.</p>
      </ActionButton>
    ),
};

export function Tokens({ of: caller }: { of: Caller }): ReactNode {
  const { can } = useSession();
  const read = useRead(["tokens", caller.name], () => api.tokens.list({ caller: caller.name }));
  const [issued, setIssued] = useState<string>();
  const issue = async ({ label, expiresIn }: FormValues): Promise<void> =>
    setIssued((await api.tokens.create({ caller: caller.name, label, expiresIn })).token);
  const button = can.administer && (
    <ActionButton
      label="Create a token"
      kind="primary"
      title={`Create a token for ${caller.name}`}
      confirm="Create"
      act={issue}
    >
      <Fields of={[LABEL]} />
      <SelectField label="Expires" name="expiresIn" options={LIFETIMES} />
    </ActionButton>
  );
  return (
    <Section title="Tokens" description="To rotate one, issue the new before you revoke the old." actions={button}>
      <Loaded from={read}>
        {(tokens) => (
          <SlicedTable
            label="Tokens"
            rows={tokens.toSorted(activeAndNewestFirst)}
            columns={can.administer ? [...COLUMNS, REVOKE] : COLUMNS}
            keyOf={({ id }) => id}
            empty={
              <Empty title="No tokens yet">
                {caller.identities?.length
                  ? "Its identities need none."
                  : "This caller can send nothing until it has one."}
              </Empty>
            }
          />
        )}
      </Loaded>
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
