import type { ReactNode } from "react";
import type { Connection } from "../../../proto/api/admin.ts";
import type { SecretReference } from "../../../proto/config/secret-reference.ts";
import { api } from "../../data/api.ts";
import { useRead } from "../../data/hooks.ts";
import { Facts, Section } from "../../ui/page.tsx";
import { ErrorNotice, Notice } from "../../ui/states.tsx";
import { Time } from "../../ui/time.tsx";
import { listed } from "../resource.tsx";

function describeReference([key, reference]: [string, SecretReference]): string {
  const place =
    "vault" in reference
      ? `${reference.path} in Vault ${reference.vault}`
      : `${reference.id} in AWS Secrets Manager ${reference.awsSecret}`;
  return `${key}: ${reference.field ? `${reference.field} of ` : ""}${place}`;
}

/** Where a connection's secret comes from, and how old it is. It shows nothing if there is none. */
export function Secret({ of: { name, owner } }: { of: Connection }): ReactNode {
  const { data, error } = useRead(["secrets"], () => api.secrets.list());
  const secret = data?.find(({ connection }) => connection === name);
  if (!secret) return <ErrorNotice error={error} />;
  const { references, sealedAt, fetchedAt, changedAt, failure } = secret;
  const facts = references
    ? {
        Source: listed(Object.entries(references).map(describeReference)),
        "Last fetched": fetchedAt ? <Time at={fetchedAt} /> : "Not yet",
        "Last changed": changedAt && <Time at={changedAt} />,
      }
    : {
        Source: owner === "file" ? "pcx.yaml" : "Set through the console, the API or the command line",
        Stored: <Time at={sealedAt} />,
      };
  return (
    <Section
      title="Secret"
      description={references ? undefined : "Its age starts again when it is changed, or sealed with a new key."}
    >
      {failure && <Notice tone="bad">The last fetch failed: {failure}</Notice>}
      <Facts of={facts} />
    </Section>
  );
}
