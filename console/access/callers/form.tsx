import { type ReactNode, useState } from "react";
import { useNavigate } from "react-router";
import type { Caller, NewCaller } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useAction, useFilters } from "../../data/hooks.ts";
import { Form, SelectField, type Values } from "../../ui/field.tsx";
import { FoldedParts, Parts, Submit } from "../forms/parts.tsx";
import { BUDGET, limitsAt, NAME } from "../forms/shared.ts";
import { patchOf, specOf } from "../forms/spec.ts";
import { HOST_RIGHTS, MAIN_RIGHTS, OTHER_RIGHTS } from "./rights.ts";

const KINDS = { service: "Service", agent: "Agent", person: "Person, who can sign in here" };
const ROLES = { viewer: "Viewer: reads", approver: "Approver: also decides", admin: "Admin: has every right" };

/** Makes a caller, or changes `stored`. A new one starts with the URL's `?connection=`. */
export function CallerForm({ stored: read }: { stored?: Caller }): ReactNode {
  // As it was when the form was drawn, so that saving cannot undo what someone else has changed since.
  const [stored] = useState(read);
  const [{ connection }] = useFilters();
  const [kind, setKind] = useState<string>(stored?.kind ?? "service");
  const navigate = useNavigate();
  const limits = [...limitsAt("limits"), BUDGET];
  const hostLimits = limitsAt("perHost");
  const who = [
    { path: "kind", label: "Kind" },
    { path: "role", label: "Role" },
  ];
  const parts = [...who, ...MAIN_RIGHTS, ...HOST_RIGHTS, ...OTHER_RIGHTS, ...limits, ...hostLimits];

  const write = (values: Values): Promise<Caller> =>
    stored
      ? api.callers.update(stored.name, patchOf(parts, values, stored), { ifRevision: stored.revision })
      : api.callers.create(specOf([NAME, ...parts], values) as NewCaller);
  const save = useAction((values: Values) => write(values).then(({ name }) => navigate(`/callers/${name}`)));

  return (
    <div className="form">
      <Form onSubmit={save.mutate}>
        {!stored && <Parts of={[NAME]} />}
        <div className="columns">
          <SelectField
            label="Kind"
            name="kind"
            options={KINDS}
            value={kind}
            onChange={(e) => setKind(e.target.value)}
          />
          {kind === "person" && <SelectField label="Role" name="role" options={ROLES} defaultValue={stored?.role} />}
        </div>
        <hr />
        <Parts of={MAIN_RIGHTS} stored={stored ?? { connections: connection && [connection] }} />
        <FoldedParts title="Hosts with no connection" of={HOST_RIGHTS} stored={stored} />
        <FoldedParts title="Workflows, agents, directories and models" of={OTHER_RIGHTS} stored={stored} />
        <FoldedParts title="Limits and budgets" of={limits} stored={stored} />
        <FoldedParts title="Limits for each host" of={hostLimits} stored={stored} />
        <Submit
          label={stored ? "Save" : "Create caller"}
          back={`/callers/${stored?.name ?? ""}`}
          error={save.error}
          busy={save.isPending}
        />
      </Form>
    </div>
  );
}
