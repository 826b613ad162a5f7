import type { ReactNode } from "react";
import type { Caller } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useSession } from "../../data/session.ts";
import { LinkButton } from "../../ui/button.tsx";
import { Page } from "../../ui/page.tsx";
import { Empty } from "../../ui/states.tsx";
import type { Column } from "../../ui/table.tsx";
import { describeLimits, ResourceList } from "../resource.tsx";
import { describeKind } from "./rights.ts";

const MAX_RIGHTS_SHOWN = 20;

function reachOf({ role, connections = [], hosts = [], tools = [], workflows = [], agents = [] }: Caller): string {
  if (role === "admin") return "Everything";
  const names = connections.map((right) => (typeof right === "string" ? right : right.name));
  const everyConnection = names.includes("*") ? ["every connection"] : names;
  return [everyConnection, hosts, tools, workflows, agents].flat().slice(0, MAX_RIGHTS_SHOWN).join(", ") || "Nothing";
}

const COLUMNS: Column<Caller>[] = [
  { title: "Kind", shape: "fit", minor: true, cell: describeKind },
  { title: "May use", shape: "fill", cell: reachOf },
  { title: "Limits", shape: "fit", minor: true, cell: ({ limits }) => describeLimits(limits) },
];

export default function Callers(): ReactNode {
  const add = useSession().can.administer && (
    <LinkButton kind="primary" to="/callers/_new">
      Create a caller
    </LinkButton>
  );
  const empty = (
    <Empty title="No callers yet">
      A caller is a service, an agent or a person. It holds a pcx token, and never an upstream's key.
    </Empty>
  );
  return (
    <Page title="Callers" description="Who may send requests, and what each may use." actions={add}>
      <ResourceList kind="caller" list={api.callers.list} columns={COLUMNS} empty={empty} />
    </Page>
  );
}
