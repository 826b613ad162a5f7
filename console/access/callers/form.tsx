import { type ReactNode, useState } from "react";
import type { Caller, NewCaller } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useFilters } from "../../data/hooks.ts";
import { Edit } from "../../forms/edit.ts";
import { type FormValues, readForm } from "../../forms/fields.ts";
import { CollapsibleFields, Fields } from "../../forms/form.tsx";
import { PageForm } from "../../forms/page-form.tsx";
import { SelectField } from "../../ui/inputs.tsx";
import { Page } from "../../ui/page.tsx";
import { BUDGET, limitFields, NAME } from "../common-fields.ts";
import { AdminsOnly, EditPage } from "../resource.tsx";
import { idleRules } from "./idle-rules.ts";
import { HOST_RIGHTS, IDENTITIES, MAIN_RIGHTS, OTHER_RIGHTS } from "./rights.ts";

const KINDS = { service: "Service", agent: "Agent", person: "Person, who can sign in here" };
const ROLES = { viewer: "Viewer: reads", approver: "Approver: also decides", admin: "Admin: has every right" };

/** Makes a caller, or changes `stored`. A new one starts with the URL's `?connection=`. */
function CallerForm({ stored: read }: { stored?: Caller }): ReactNode {
  const [edit] = useState(() => read && new Edit(read, () => api.callers.get(read.name)));
  const stored = edit?.opened;
  const [{ connection }] = useFilters();
  const [kind, setKind] = useState<string>(stored?.kind ?? "service");
  const limits = [...limitFields("limits"), BUDGET];
  const hostLimits = limitFields("perHost");
  const who = [
    { path: "kind", label: "Kind" },
    { path: "role", label: "Role" },
  ];
  const fields = [...who, ...MAIN_RIGHTS, ...HOST_RIGHTS, ...OTHER_RIGHTS, IDENTITIES, ...limits, ...hostLimits];

  async function write(values: FormValues): Promise<Caller> {
    const idle = idleRules(readForm(fields, values, stored));
    if (idle.length > 0) throw new Error(idle.join("\n"));
    return edit
      ? edit.save(fields, values, (patch, ifRevision) => api.callers.update(edit.opened.name, patch, { ifRevision }))
      : api.callers.create(readForm([NAME, ...fields], values) as NewCaller);
  }

  return (
    <PageForm
      label={stored ? "Save" : "Create caller"}
      back={`/callers/${stored?.name ?? ""}`}
      save={async (values) => `/callers/${(await write(values)).name}`}
    >
      {!stored && <Fields of={[NAME]} />}
      <div className="columns">
        <SelectField label="Kind" name="kind" options={KINDS} value={kind} onChange={(e) => setKind(e.target.value)} />
        {kind === "person" && <SelectField label="Role" name="role" options={ROLES} defaultValue={stored?.role} />}
      </div>
      <hr />
      <Fields of={MAIN_RIGHTS} initial={stored ?? { connections: connection && [connection] }} />
      <CollapsibleFields title="Hosts with no connection" of={HOST_RIGHTS} initial={stored} />
      <CollapsibleFields
        title="Confirmations, workflows, agents, directories and models"
        of={OTHER_RIGHTS}
        initial={stored}
      />
      <CollapsibleFields title="JWTs and client certificates" of={[IDENTITIES]} initial={stored} />
      <CollapsibleFields title="Limits and budgets" of={limits} initial={stored} />
      <CollapsibleFields title="Limits for each host" of={hostLimits} initial={stored} />
    </PageForm>
  );
}

export function NewCallerPage(): ReactNode {
  return (
    <Page
      title="Create a caller"
      parent={{ label: "Callers", to: "/callers" }}
      description="It may use only what is listed."
    >
      <AdminsOnly>
        <CallerForm />
      </AdminsOnly>
    </Page>
  );
}

export function EditCallerPage(): ReactNode {
  return (
    <EditPage kind="caller" get={api.callers.get}>
      {(caller) => <CallerForm stored={caller} />}
    </EditPage>
  );
}
