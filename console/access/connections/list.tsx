import type { ReactNode } from "react";
import type { Connection } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useSession } from "../../data/session.ts";
import { LinkButton } from "../../ui/button.tsx";
import { Page } from "../../ui/page.tsx";
import { Empty } from "../../ui/states.tsx";
import type { Column } from "../../ui/table.tsx";
import { describeLimits, ResourceList } from "../resource.tsx";
import { describeCredential, KINDS, kindOf } from "./kinds.ts";

const COLUMNS: Column<Connection>[] = [
  { title: "URL", shape: "fill", cell: ({ url }) => <span className="mono">{url}</span> },
  { title: "Kind", shape: "fit", minor: true, cell: (connection) => KINDS[kindOf(connection)].label },
  { title: "Credential", shape: "fit", minor: true, cell: describeCredential },
  { title: "Limits", shape: "fit", minor: true, cell: ({ limits }) => describeLimits(limits) },
];

export default function Connections(): ReactNode {
  const add = useSession().can.administer && (
    <LinkButton kind="primary" to="/connections/_new">
      Create a connection
    </LinkButton>
  );
  const empty = (
    <Empty title="No connections yet">
      A connection is an API, a model provider or a mail server, with the key that pcx adds for its callers.
    </Empty>
  );
  return (
    <Page
      title="Connections"
      description="Where requests may go, and the keys that pcx holds for them."
      actions={
        <>
          <LinkButton to="/connections/_ca">Certificate authority</LinkButton>
          {add}
        </>
      }
    >
      <ResourceList kind="connection" list={api.connections.list} columns={COLUMNS} empty={empty} />
    </Page>
  );
}
