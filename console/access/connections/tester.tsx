import type { ReactNode } from "react";
import type { ConnectionTest, TestStage } from "../../../proto/gateway/connection-test.ts";
import { api } from "../../data/api.ts";
import { useAction } from "../../data/hooks.ts";
import { Form } from "../../forms/form.tsx";
import { Badge, Status } from "../../ui/badge.tsx";
import { Button } from "../../ui/button.tsx";
import { Code, Json } from "../../ui/code.tsx";
import { formatMs } from "../../ui/format.ts";
import { TextField } from "../../ui/inputs.tsx";
import { Section } from "../../ui/page.tsx";
import { ErrorNotice, Notice } from "../../ui/states.tsx";
import { type Column, Table } from "../../ui/table.tsx";

interface Reply {
  readonly status: number;
  readonly body?: unknown;
  readonly bytes?: string;
}

/** These are accepted as replies, so that the upstream's own error body is shown. */
const ERROR_STATUSES = Array.from({ length: 200 }, (_, index) => 400 + index);

const STAGES: Column<TestStage>[] = [
  { title: "Stage", shape: "fit", cell: ({ stage }) => stage },
  { title: "Result", shape: "fit", cell: ({ ok }) => <Status of={ok ? "succeeded" : "failed"} /> },
  { title: "Detail", cell: ({ detail }) => <span className="lines">{detail}</span> },
  { title: "Took", shape: "number", minor: true, cell: ({ ms }) => formatMs(ms) },
];

function normalizePath(typed: string | undefined): string | undefined {
  return typed?.trim() ? typed.trim().replace(/^\/?/, "/") : undefined;
}

export function ConnectionTester({ name, isMail }: { name: string; isMail: boolean }): ReactNode {
  const request = useAction(({ path, only }: { path?: string; only?: "test" }): Promise<ConnectionTest | Reply> => {
    if (only || isMail) return api.connections.test(name, { path });
    return api.tools.call<Reply>("http.request", { connection: name, path: path ?? "/", accept: ERROR_STATUSES });
  });
  const { data, isPending } = request;
  const description = isMail
    ? "A gateway connects and signs in, and sends no mail."
    : "Send a GET with its key, or have a gateway test each stage of the way.";
  return (
    <Section title="Try it" description={description}>
      <Form onSubmit={({ path }) => request.mutate({ path: normalizePath(path) })}>
        <div className="inline-form">
          {!isMail && <TextField label="Path" name="path" placeholder="/" />}
          {!isMail && (
            <Button type="submit" kind="primary" busy={isPending}>
              Send GET
            </Button>
          )}
          <Button
            busy={isPending}
            onClick={({ currentTarget }) =>
              request.mutate({ path: normalizePath(currentTarget.form?.path?.value), only: "test" })
            }
          >
            Test
          </Button>
        </div>
      </Form>
      <ErrorNotice error={request.error} />
      <div className="stack" aria-live="polite">
        {data && ("stages" in data ? <Stages of={data} /> : <UpstreamReply of={data} />)}
      </div>
    </Section>
  );
}

function Stages({ of: { ok, failed, gateway, stages } }: { of: ConnectionTest }): ReactNode {
  return (
    <>
      <Notice tone={ok ? "good" : "bad"}>
        {ok ? `It works from ${gateway}.` : `From ${gateway}, it fails at the stage “${failed}”.`}
      </Notice>
      <Table label="Stages" columns={STAGES} rows={stages} keyOf={({ stage }) => stage} />
    </>
  );
}

function UpstreamReply({ of: { status, body, bytes } }: { of: Reply }): ReactNode {
  return (
    <>
      <p>
        The upstream answered <Badge tone={status < 400 ? "good" : "bad"}>{status}</Badge>
        {bytes && " with a body that is not text."}
      </p>
      {typeof body === "string" ? body && <Code text={body} /> : body !== undefined && <Json value={body} />}
    </>
  );
}
