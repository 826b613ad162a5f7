/** What the pages of connections and of callers have in common. */
import type { ReactNode } from "react";
import { Link, useLocation, useNavigate, useParams } from "react-router";
import type { NamesQuery } from "../../proto/api/paging.ts";
import type { Limits } from "../../proto/config/limits.ts";
import { api } from "../data/api.ts";
import { searchOf, useRead } from "../data/hooks.ts";
import { useSession } from "../data/session.ts";
import { LogTable } from "../logs/log-table.tsx";
import { Budgets } from "../spend/budgets.tsx";
import { Badge } from "../ui/badge.tsx";
import { LinkButton } from "../ui/button.tsx";
import { ActionButton } from "../ui/dialog.tsx";
import { Page, Section } from "../ui/page.tsx";
import { PagedTable } from "../ui/paged-table.tsx";
import { TextFilter } from "../ui/paging.tsx";
import { Empty, Loaded, Notice } from "../ui/states.tsx";
import type { Column } from "../ui/table.tsx";
import { ConnectionUsers } from "./connections/users.tsx";

type ResourceKind = "connection" | "caller";

export interface ResourceView {
  readonly name: string;
  readonly owner: "file" | "api";
  readonly disabled: boolean;
}

export function ResourceBadges({ of: { owner, disabled } }: { of: ResourceView }): ReactNode {
  return (
    <>
      {disabled && <Badge tone="bad">disabled</Badge>} {owner === "file" && <Badge>pcx.yaml</Badge>}
    </>
  );
}

interface ListProps<View> {
  readonly kind: ResourceKind;
  list(query: NamesQuery): Promise<View[]>;
  readonly columns: readonly Column<View>[];
  readonly empty: ReactNode;
}

export function ResourceList<View extends ResourceView>({ kind, list, columns, empty }: ListProps<View>): ReactNode {
  const named = (view: View): ReactNode => (
    <>
      <Link className="row-link" to={`/${kind}s/${view.name}`}>
        {view.name}
      </Link>{" "}
      <ResourceBadges of={view} />
    </>
  );
  return (
    <>
      <div className="filters">
        <TextFilter name="search" label="Search by name" />
      </div>
      <PagedTable
        label={`${kind}s`}
        source={[`${kind}s`]}
        read={list}
        columns={[{ title: "Name", shape: "fit", cell: named }, ...columns]}
        keyOf={({ name }) => name}
        empty={empty}
      />
    </>
  );
}

/** A resource that pcx.yaml owns cannot be edited here, but it can be disabled, as in an incident. */
export function ResourceActions(props: { kind: ResourceKind; of: ResourceView; children?: ReactNode }): ReactNode {
  const { kind, of } = props;
  const { name } = of;
  const navigate = useNavigate();
  const resource = api[`${kind}s`];
  if (!useSession().can.administer) return null;
  const remove = (): Promise<void> => resource.delete(name).then(() => navigate(`/${kind}s`));
  return (
    <>
      {of.owner === "api" && <LinkButton to={`/${kind}s/${name}/edit`}>Edit</LinkButton>}
      {of.owner === "api" && props.children}
      {of.disabled ? (
        <ActionButton label="Enable" title={`Enable ${name}?`} act={() => resource.enable(name)}>
          <p>Its requests will pass again.</p>
        </ActionButton>
      ) : (
        <ActionButton label="Disable" kind="danger" title={`Disable ${name}?`} act={() => resource.disable(name)}>
          <p>Its requests are refused within a second, and open ones are cut, until it is enabled again.</p>
        </ActionButton>
      )}
      {of.owner === "api" && (
        <ActionButton label="Delete" kind="danger" title={`Delete ${name}?`} act={remove}>
          <p>Its {kind === "caller" ? "tokens go" : "secret goes"} with it. This cannot be undone.</p>
          {kind === "connection" && <h3>Used by</h3>}
          {kind === "connection" && <ConnectionUsers name={name} />}
        </ActionButton>
      )}
    </>
  );
}

export function OwnerNotice({ of }: { of: ResourceView }): ReactNode {
  return of.owner === "file" && <Notice>This is declared in pcx.yaml, and only that file can change it.</Notice>;
}

export function RecentTraffic({ kind, name }: { kind: ResourceKind; name: string }): ReactNode {
  const links = (
    <>
      <LinkButton to={`/audit?${searchOf({ [kind]: name })}`}>History</LinkButton>
      <LinkButton to={`/traffic?${searchOf({ [kind]: name })}`}>All its traffic</LinkButton>
    </>
  );
  return (
    <Section title="Recent traffic" actions={links}>
      <LogTable query={{ [kind]: name, limit: 10 }} empty={<Empty title="No requests yet" />} />
    </Section>
  );
}

/** Shows rules or patterns one a line, or `otherwise` if there is no list. */
export function listed(items: readonly string[] | undefined, otherwise?: string): ReactNode {
  if (!items) return otherwise;
  return items.length === 0 ? "None" : <span className="mono lines">{items.join("\n")}</span>;
}

export function describeLimits({ rate, concurrency, queue, connect, timeout, idle }: Limits = {}): string {
  const waits = Object.entries({ queue, connect, timeout, idle }).map(([name, wait]) => wait && `${name} ${wait}`);
  return [rate, concurrency && `${concurrency} at once`, ...waits].filter(Boolean).join(", ");
}

export function ResourceBudgets({ kind, name }: { kind: ResourceKind; name: string }): ReactNode {
  const link = <LinkButton to={`/spend?${searchOf({ [kind]: name, tab: "model" })}`}>Its spend</LinkButton>;
  return <Budgets of={{ [kind]: name }} actions={link} />;
}

export function AdminsOnly({ children }: { children: ReactNode }): ReactNode {
  return useSession().can.administer ? children : <Empty title="Only an admin can do this" />;
}

interface EditProps<View> {
  readonly kind: ResourceKind;
  get(name: string): Promise<View>;
  children(stored: View): ReactNode;
}

export function EditPage<View extends ResourceView>({ kind, get, children }: EditProps<View>): ReactNode {
  const { name = "" } = useParams();
  // The query key is unique to this visit, so that the form never starts from cached data.
  const stored = useRead([kind, name, useLocation().key], () => get(name), { everyMs: false });
  return (
    <Page title={`Edit ${name}`} parent={{ label: name, to: `/${kind}s/${name}` }}>
      <AdminsOnly>
        <Loaded from={stored}>{(view) => (view.owner === "file" ? <OwnerNotice of={view} /> : children(view))}</Loaded>
        <ResourceBudgets kind={kind} name={name} />
      </AdminsOnly>
    </Page>
  );
}
