import type { ReactNode } from "react";
import { useParams } from "react-router";
import type { Caller } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useAction, useRead } from "../../data/hooks.ts";
import type { FormValues } from "../../forms/fields.ts";
import { Form } from "../../forms/form.tsx";
import { Status } from "../../ui/badge.tsx";
import { Button } from "../../ui/button.tsx";
import { SelectField, TextField } from "../../ui/inputs.tsx";
import { Facts, Page, Section } from "../../ui/page.tsx";
import { ErrorNotice, Loaded, Notice } from "../../ui/states.tsx";
import {
  describeLimits,
  listed,
  OwnerNotice,
  RecentTraffic,
  ResourceActions,
  ResourceBadges,
  ResourceBudgets,
} from "../resource.tsx";
import { Identities } from "./identities.tsx";
import { idleRules } from "./idle-rules.ts";
import { connectionLines, describeKind, toolConfirmLines } from "./rights.ts";
import { Tokens } from "./tokens.tsx";

export default function CallerPage(): ReactNode {
  const { name = "" } = useParams();
  const read = useRead(["caller", name], () => api.callers.get(name));
  const { data } = read;
  return (
    <Page
      title={name}
      parent={{ label: "Callers", to: "/callers" }}
      badges={data && <ResourceBadges of={data} />}
      actions={data && <ResourceActions kind="caller" of={data} />}
    >
      <Loaded from={read}>
        {(caller) => (
          <>
            <OwnerNotice of={caller} />
            {idleRules(caller).map((warning) => (
              <Notice key={warning} tone="warn">
                {warning}
              </Notice>
            ))}
            <Rights of={caller} />
            <ResourceBudgets kind="caller" name={name} />
            {caller.identities?.length ? <Identities of={caller.identities} /> : null}
            <Tokens of={caller} />
            <Explain key={name} caller={name} />
            <RecentTraffic kind="caller" name={name} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Rights({ of }: { of: Caller }): ReactNode {
  const given = {
    Connections: listed(of.connections && connectionLines(of.connections), "None"),
    Tools: listed(of.tools, "None"),
    Hosts: listed(of.hosts),
    Workflows: listed(of.workflows),
    Agents: listed(of.agents),
    Directories: listed(of.dirs),
  };
  const asAdmin = { "May use": "Every connection, tool, workflow, agent, directory and public host" };
  return (
    <Facts
      of={{
        Kind: describeKind(of),
        ...(of.role === "admin" ? asAdmin : given),
        "Confirmed by a person": listed(of.confirm && toolConfirmLines(of.confirm)),
        "Any other host": of.mode === "report" && "Passes, and is reported",
        Tunnels: of.intercept && "Intercepted wherever it has a connection, even to its hosts",
        "Denied hosts": listed(of.denyHosts),
        "Inside addresses": listed(of.private),
        Models: listed(of.models),
        Limits: describeLimits(of.limits),
        "Limits for each host": describeLimits(of.perHost),
      }}
    />
  );
}

const METHODS = Object.fromEntries(["GET", "POST", "PUT", "PATCH", "DELETE"].map((method) => [method, method]));

function Explain({ caller }: { caller: string }): ReactNode {
  const { mutate, data, error, isPending } = useAction(({ url = "", method, model }: FormValues) =>
    api.explain({ url: url.trim(), method, model: model?.trim() || undefined, caller }),
  );
  return (
    <Section title="Would it be allowed?" description="The gateway's verdict, with no connection made.">
      <Form onSubmit={mutate}>
        <div className="inline-form">
          <SelectField label="Method" name="method" options={METHODS} />
          <TextField label="URL or gateway path" name="url" placeholder="/c/github/user" required />
          <TextField label="Model" name="model" placeholder="For a call to a model" />
          <Button type="submit" busy={isPending}>
            Check
          </Button>
        </div>
      </Form>
      <ErrorNotice error={error} />
      <div aria-live="polite">
        {data && (
          <Facts
            of={{
              Verdict: <Status of={data.verdict} />,
              Why: data.detail,
              Rule: data.rule,
              "Through the proxy": data.proxy,
              Addresses: listed(data.addresses),
            }}
          />
        )}
      </div>
    </Section>
  );
}
