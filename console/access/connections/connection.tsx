import type { ReactNode } from "react";
import { useParams } from "react-router";
import type { Connection } from "../../../proto/api/admin.ts";
import { exactDollars } from "../../../proto/models/money.ts";
import { api } from "../../data/api.ts";
import { useRead } from "../../data/hooks.ts";
import { useGatewayUrl } from "../../data/queries.ts";
import { useSession } from "../../data/session.ts";
import type { FormValues } from "../../forms/fields.ts";
import { type Field, type InputField, readForm } from "../../forms/fields.ts";
import { Fields } from "../../forms/form.tsx";
import { Code } from "../../ui/code.tsx";
import { ActionButton } from "../../ui/dialog.tsx";
import { curlCommand } from "../../ui/format.ts";
import { Facts, Page, Section } from "../../ui/page.tsx";
import { Loaded } from "../../ui/states.tsx";
import { confirmLine } from "../common-fields.ts";
import {
  describeLimits,
  listed,
  OwnerNotice,
  RecentTraffic,
  ResourceActions,
  ResourceBadges,
  ResourceBudgets,
} from "../resource.tsx";
import { CREDENTIALS } from "./credentials.ts";
import { describeCredential, KINDS, kindOf, PROVIDERS } from "./kinds.ts";
import { Login } from "./login.tsx";
import { Secret } from "./secret.tsx";
import { ConnectionTester } from "./tester.tsx";
import { ConnectionUsers } from "./users.tsx";

export default function ConnectionPage(): ReactNode {
  const { name = "" } = useParams();
  const { can } = useSession();
  const read = useRead(["connection", name], () => api.connections.get(name));
  const { data } = read;
  return (
    <Page
      title={name}
      parent={{ label: "Connections", to: "/connections" }}
      badges={data && <ResourceBadges of={data} />}
      actions={
        data && (
          <ResourceActions kind="connection" of={data}>
            {data.auth && <SetSecret name={name} type={data.auth.type} />}
          </ResourceActions>
        )
      }
    >
      <Loaded from={read}>
        {(connection) => (
          <>
            <OwnerNotice of={connection} />
            <Settings of={connection} />
            <ResourceBudgets kind="connection" name={name} />
            <Secret of={connection} />
            {(connection.login || connection.auth?.login) && <Login of={connection} mayChange={can.administer} />}
            {can.administer && <ConnectionTester key={name} name={name} isMail={kindOf(connection) === "mail"} />}
            <Section title="Used by">
              <ConnectionUsers name={name} />
            </Section>
            <Usage of={connection} />
            <RecentTraffic kind="connection" name={name} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Settings({ of }: { of: Connection }): ReactNode {
  const { provider, mail, breaker, tls, prices } = of;
  const isMail = kindOf(of) === "mail";
  const priced = Object.entries(prices ?? {}).map(
    ([model, { input, output }]) => `${model}: ${exactDollars(input)} in, ${exactDollars(output)} out`,
  );
  return (
    <Facts
      of={{
        Kind: provider ? `Model provider: ${PROVIDERS[provider]}` : KINDS[kindOf(of)].label,
        URL: <span className="mono">{of.url}</span>,
        Region: of.region,
        Project: of.project,
        "API version": of.apiVersion,
        Reserved:
          of.reservedFor && `For ${of.reservedFor}. No wildcard gives it, and only a caller of pcx.yaml may name it`,
        Template: of.extends,
        Credential: describeCredential(of) + (of.auth?.name ? `: ${of.auth.name}` : ""),
        Headers: listed(of.headers),
        "Client headers passed on": listed(of.passHeaders),
        Protocol: of.http2 && "HTTP/2",
        Interception: of.intercept === false && "Off: requests through the proxy do not use it",
        "Idempotency header": of.idempotencyHeader,
        "Placeholder variables": listed(of.env),
        "Allowed requests": !isMail && listed(of.allow, provider ? "Model calls" : "All"),
        "Confirmed by a person": listed(of.confirm?.map(confirmLine)),
        "Inside addresses": listed(of.private, "None"),
        Sender: of.from,
        "Other senders": listed(mail?.senders),
        "Recipients' domains": isMail && listed(mail?.recipientDomains, "All"),
        Attempts: mail?.attempts,
        "EHLO name": mail?.ehlo,
        Models: provider && listed(of.models, "All"),
        Features: listed(of.features),
        "Also left out": listed(of.drop),
        "Never left out": listed(of.keep),
        "Per million tokens": prices && listed(priced),
        Limits: describeLimits(of.limits),
        Breaker: breaker && `Pauses ${breaker.pause ?? "10s"} after ${breaker.failures ?? 5} failures`,
        TLS: [tls?.ca && "Its own authority", tls?.cert && "A client certificate"].filter(Boolean).join(". "),
      }}
    />
  );
}

function Usage({ of }: { of: Connection }): ReactNode {
  const gateway = useGatewayUrl();
  const mail = JSON.stringify({ connection: of.name, to: ["ada@example.com"], subject: "Hello", text: "Hello" });
  return (
    <Section title="Use it" description="With the token of a caller that has been given this connection.">
      <Code copy text={kindOf(of) === "mail" ? `pcx call mail.send '${mail}'` : curlCommand(gateway, of.name)} />
    </Section>
  );
}

const NEW_SECRET: Readonly<Record<string, Partial<InputField>>> = {
  basic: { label: "New password", verbatim: true },
  oauth2: { label: "New secret", hint: "The refresh token if it has one, or else the client secret." },
  "github-app": { label: "New private key", control: "secret-lines" },
  google: { label: "New key, in JSON", control: "secret-lines" },
};

function SetSecret({ name, type }: { name: string; type: string }): ReactNode {
  // An AWS secret comes with a key id of its own, so the credential is replaced whole.
  const fields: readonly Field[] =
    type === "aws"
      ? (CREDENTIALS.aws?.fields ?? [])
      : [{ path: "auth", label: "New key", required: true, control: "secret", ...NEW_SECRET[type] }];
  function set(values: FormValues): Promise<unknown> {
    const { auth = "" } = readForm(fields, values) as { auth?: string | object };
    return typeof auth === "string"
      ? api.secrets.set(name, auth)
      : api.connections.update(name, { auth: { type, ...auth } });
  }
  return (
    <ActionButton label="Set secret" title={`Set the secret of ${name}`} confirm="Set" act={set}>
      <p>New requests use it at once. Callers keep their tokens.</p>
      <Fields of={fields} />
    </ActionButton>
  );
}
