import type { ReactNode } from "react";
import type { CaInfo } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useAction, useRead } from "../../data/hooks.ts";
import { useSession } from "../../data/session.ts";
import { Button } from "../../ui/button.tsx";
import { Code } from "../../ui/code.tsx";
import { ActionButton } from "../../ui/dialog.tsx";
import { download } from "../../ui/download.ts";
import { Facts, Page, Section } from "../../ui/page.tsx";
import { Empty, ErrorNotice, Loaded, Notice } from "../../ui/states.tsx";
import { Time } from "../../ui/time.tsx";

export default function CaPage(): ReactNode {
  const { can } = useSession();
  const read = useRead(["ca"], () => api.ca.describe());
  const save = useAction(async () =>
    download("pcx-ca.pem", "application/x-pem-file", (await api.ca.get()).certificate),
  );
  const actions = (
    <>
      <Button busy={save.isPending} onClick={() => save.mutate()}>
        Download
      </Button>
      {can.operate && read.data?.owner === "api" && <Rotation hasPrevious={read.data.certificates.length > 1} />}
    </>
  );
  return (
    <Page
      title="Certificate authority"
      parent={{ label: "Connections", to: "/connections" }}
      description="A client of the proxy must trust it, for pcx to add a connection's key inside a tunnel."
      actions={actions}
    >
      <ErrorNotice error={save.error} />
      <Loaded from={read}>{(ca) => <Certificates of={ca} />}</Loaded>
    </Page>
  );
}

function Certificates({ of: { owner, certificates } }: { of: CaInfo }): ReactNode {
  if (!owner) return <Empty title="There is no CA yet">The first intercepted tunnel or download makes it.</Empty>;
  const other = owner === "file" ? "Trusted with it" : "Previous, until it is retired";
  return (
    <>
      {owner === "file" && <Notice>This is declared in pcx.yaml, and only that file can change it.</Notice>}
      {certificates.map(({ subject, fingerprint, expiresAt, pem }, index) => (
        <Section key={fingerprint} title={index === 0 ? "In use" : other}>
          <Facts
            of={{
              Subject: <span className="lines">{subject}</span>,
              "SHA-256": <span className="mono">{fingerprint}</span>,
              Expires: <Time at={expiresAt} as="exact" />,
            }}
          />
          <details>
            <summary>The certificate as PEM</summary>
            <Code copy text={pem} />
          </details>
        </Section>
      ))}
    </>
  );
}

function Rotation({ hasPrevious }: { hasPrevious: boolean }): ReactNode {
  return (
    <>
      <ActionButton label="Rotate" title="Replace the CA for the whole fleet?" act={() => api.ca.rotate()}>
        <p>Clients that trust the one now in use keep working until you retire it.</p>
        {hasPrevious && <Notice tone="warn">Clients that trust only the previous one stop working at once.</Notice>}
      </ActionButton>
      {hasPrevious && (
        <ActionButton
          label="Retire the previous"
          kind="danger"
          title="Retire the previous CA?"
          act={() => api.ca.retire()}
        >
          <p>Clients that trust only that one stop working. This cannot be undone.</p>
        </ActionButton>
      )}
    </>
  );
}
