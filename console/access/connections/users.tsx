import type { ReactNode } from "react";
import { Link } from "react-router";
import type { ConnectionUser } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useRead } from "../../data/hooks.ts";
import { Facts } from "../../ui/page.tsx";
import { Loaded } from "../../ui/states.tsx";

const KINDS: Record<ConnectionUser["kind"], { readonly label: string; readonly section?: string }> = {
  caller: { label: "Callers", section: "callers" },
  workflow: { label: "Workflows", section: "workflows" },
  agent: { label: "Agents", section: "agents" },
  module: { label: "Modules", section: "modules" },
  alias: { label: "Model aliases" },
  export: { label: "Exports" },
  notify: { label: "Notices of" },
  connection: { label: "Secrets of", section: "connections" },
};
const MAX_NAMED = 30;

function namesOf(users: readonly ConnectionUser[]): ReactNode {
  const named = users.slice(0, MAX_NAMED).map(({ kind, name, pattern }, index) => {
    const { section } = KINDS[kind];
    return (
      <span key={index}>
        {index > 0 && ", "}
        {section ? <Link to={`/${section}/${encodeURIComponent(name)}`}>{name}</Link> : name}
        {pattern && ` (by ${pattern})`}
      </span>
    );
  });
  return (
    users.length > 0 && (
      <p>
        {named}
        {users.length > MAX_NAMED && `, and ${users.length - MAX_NAMED} more`}
      </p>
    )
  );
}

/** Who would lose the connection. It is read again each time that it is shown. */
export function ConnectionUsers({ name }: { name: string }): ReactNode {
  const read = useRead(["connection users", name], () => api.connections.users(name));
  return (
    <Loaded from={read}>
      {(users) => {
        if (users.length === 0) return <p className="muted">Nothing uses it. Only admins have it.</p>;
        const byKind = Object.entries(KINDS).map(([kind, { label }]) => [
          label,
          namesOf(users.filter((user) => user.kind === kind)),
        ]);
        return <Facts of={Object.fromEntries(byKind)} />;
      }}
    </Loaded>
  );
}
