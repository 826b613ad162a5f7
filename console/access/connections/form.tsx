import { type ReactNode, useState } from "react";
import type { Connection, NewConnection } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useRead } from "../../data/hooks.ts";
import { Edit } from "../../forms/edit.ts";
import { type Doc, type Field, type FormValues, readForm } from "../../forms/fields.ts";
import { CollapsibleFields, Fields } from "../../forms/form.tsx";
import { PageForm } from "../../forms/page-form.tsx";
import { Checkbox, SelectField } from "../../ui/inputs.tsx";
import { Page } from "../../ui/page.tsx";
import { Tabs, useTab } from "../../ui/tabs.tsx";
import { NAME } from "../common-fields.ts";
import { AdminsOnly, EditPage } from "../resource.tsx";
import { API_KEY, CREDENTIALS, MAILBOX } from "./credentials.ts";
import { ENV, HEADERS, KINDS, type Kind, kindOf, LIMITS, PASS_HEADERS, TLS } from "./kinds.ts";

const OTHER_CHOICES: Readonly<Record<string, string>> = { keep: "Keep the present one", key: "API key", none: "None" };

function credentialFields(kind: Kind, choice: string): readonly Field[] {
  if (choice === "key") return [API_KEY];
  const { fields = [] } = CREDENTIALS[choice] ?? {};
  return kind === KINDS.mail && choice === "oauth2" ? [MAILBOX, ...fields] : fields;
}

/** Makes a connection, or changes `stored`. */
function ConnectionForm({ kind, stored: read }: { kind: Kind; stored?: Connection }): ReactNode {
  const [edit] = useState(() => read && new Edit(read, () => api.connections.get(read.name)));
  const stored = edit?.opened;
  const choices = stored ? ["keep", ...kind.credentials] : kind.credentials;
  const [choice, setChoice] = useState(choices[0] as string);
  const [setsHeaders, setSetsHeaders] = useState(!stored?.headers);
  const endpoint = stored ? kind.endpoint : [NAME, ...kind.endpoint];
  const isMail = kind === KINDS.mail;
  const credential = credentialFields(kind, choice);

  function authOf(values: FormValues): Doc | undefined {
    const { auth } = readForm(credential, values) as { auth?: Doc };
    return auth && choice !== "key" ? { type: choice, ...auth } : auth;
  }

  function write(values: FormValues): Promise<Connection> {
    const plain = [
      ...endpoint,
      ...kind.rules,
      ...(kind.advanced ?? []),
      ...(isMail ? [] : [PASS_HEADERS, ENV]),
      ...LIMITS,
      ...TLS,
    ];
    const auth = authOf(values);
    const { headers } = readForm([HEADERS], values);
    if (!edit) return api.connections.create({ ...readForm(plain, values), auth, headers } as NewConnection);
    return edit.save(plain, values, (patch, ifRevision) => {
      if (choice !== "keep") patch.auth = auth ?? null;
      if (setsHeaders && (headers || edit.opened.headers)) patch.headers = headers ?? null;
      return api.connections.update(edit.opened.name, patch, { ifRevision });
    });
  }

  return (
    <PageForm
      label={stored ? "Save" : "Create connection"}
      back={`/connections/${stored?.name ?? ""}`}
      save={async (values) => `/connections/${(await write(values)).name}`}
    >
      <Fields of={endpoint} initial={stored} />
      <hr />
      <Fields of={credential}>
        <SelectField
          label="Credential"
          hint="pcx adds it on the way out. It is never shown again."
          options={Object.fromEntries(
            choices.map((name) => [name, CREDENTIALS[name]?.label ?? OTHER_CHOICES[name] ?? name]),
          )}
          value={choice}
          onChange={(event) => setChoice(event.target.value)}
        />
      </Fields>
      <hr />
      {kind.rules.length > 0 && <Fields of={kind.rules} initial={stored} />}
      <CollapsibleFields title="Limits" of={LIMITS} initial={stored} />
      {!isMail && <CollapsibleFields title="pcx exec" of={[ENV]} initial={stored} />}
      {!isMail && (
        <CollapsibleFields title="Headers" of={[PASS_HEADERS]} initial={stored}>
          {stored?.headers && (
            <Checkbox
              label={`Replace ${stored.headers.join(", ")}`}
              onChange={(e) => setSetsHeaders(e.target.checked)}
            />
          )}
          {setsHeaders && <Fields of={[HEADERS]} />}
        </CollapsibleFields>
      )}
      <CollapsibleFields title="TLS" of={TLS} initial={stored} />
      {kind.advanced && <CollapsibleFields title="Advanced" of={kind.advanced} initial={stored} />}
    </PageForm>
  );
}

export function NewConnectionPage(): ReactNode {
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

export function EditConnectionPage(): ReactNode {
  return (
    <EditPage kind="connection" get={api.connections.get}>
      {(connection) => <ConnectionForm kind={KINDS[kindOf(connection)]} stored={connection} />}
    </EditPage>
  );
}
