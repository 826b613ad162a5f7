import type { ReactNode } from "react";
import { api } from "../../data/api.ts";
import { useRead } from "../../data/hooks.ts";
import { Page } from "../../ui/page.tsx";
import { Tabs, useTab } from "../../ui/tabs.tsx";
import { AdminsOnly } from "../standing.tsx";
import { ConnectionForm } from "./form.tsx";
import { KINDS, type Kind } from "./kinds.ts";

export default function NewConnection(): ReactNode {
  const { data: templates = [] } = useRead(["templates"], () => api.templates.list(), { everyMs: false });
  const { template, ...plain } = KINDS;
  const control = Object.fromEntries(templates.map(({ name }) => [name, name]));
  const extension = { ...template, endpoint: [{ path: "extends", label: "Template", control }, ...template.endpoint] };
  const kinds: Record<string, Kind> = templates.length > 0 ? { ...plain, template: extension } : plain;
  const tab = useTab(kinds);
  return (
    <Page title="Create a connection" parent={{ label: "Connections", to: "/connections" }}>
      <AdminsOnly>
        <Tabs label="Kind" tabs={Object.fromEntries(Object.entries(kinds).map(([name, { label }]) => [name, label]))} />
        <ConnectionForm key={tab} kind={kinds[tab] as Kind} />
      </AdminsOnly>
    </Page>
  );
}
