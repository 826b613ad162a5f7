import type { ReactNode } from "react";
import type { Caller } from "../../../proto/api/admin.ts";
import { stringifyJson } from "../../../proto/json.ts";
import { api } from "../../data/api.ts";
import { useRead } from "../../data/hooks.ts";
import { Section } from "../../ui/page.tsx";
import { ErrorNotice, Notice } from "../../ui/states.tsx";
import { type Column, Table } from "../../ui/table.tsx";

type Identity = NonNullable<Caller["identities"]>[number];

function patternsOf(identity: Identity): string {
  if ("certificate" in identity) return identity.certificate;
  const claims = Object.entries(identity.claims ?? {}).map(([name, value]) => `${name}: ${stringifyJson(value)}`);
  return [identity.subject, ...claims].join("\n");
}

const COLUMNS: Column<Identity>[] = [
  {
    title: "Proof",
    cell: (identity) => ("issuer" in identity ? `A JWT from ${identity.issuer}` : "A client certificate"),
  },
  { title: "Must match", cell: (identity) => <span className="mono lines">{patternsOf(identity)}</span> },
];

export function Identities({ of }: { of: readonly Identity[] }): ReactNode {
  const issuers = useRead(["issuers"], () => api.issuers.list());
  const named = new Set(of.flatMap((identity) => ("issuer" in identity ? identity.issuer : [])));
  const keyless = [...named].filter((name) => issuers.data?.every((each) => each.name !== name || !each.keys.length));
  return (
    <Section title="Identities" description="Each stands for this caller, as a token does.">
      <Table label="Identities" columns={COLUMNS} rows={of} keyOf={(identity) => of.indexOf(identity)} />
      <ErrorNotice error={issuers.error} />
      {keyless.length > 0 && (
        <Notice tone="warn">pcx has no keys yet for {keyless.join(" or ")}, so it can accept no JWT from there.</Notice>
      )}
    </Section>
  );
}
