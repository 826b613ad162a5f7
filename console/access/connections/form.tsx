import { type ReactNode, useState } from "react";
import { useNavigate } from "react-router";
import type { Connection, NewConnection } from "../../../proto/api/admin.ts";
import { api } from "../../data/api.ts";
import { useAction } from "../../data/hooks.ts";
import { Checkbox, Form, SelectField, type Values } from "../../ui/field.tsx";
import { FoldedParts, Parts, Submit } from "../forms/parts.tsx";
import { NAME } from "../forms/shared.ts";
import { type Part, patchOf, type Spec, specOf } from "../forms/spec.ts";
import { BARE_KEY, CREDENTIALS, MAILBOX } from "./credentials.ts";
import { HEADERS, KINDS, type Kind, LIMITS, TLS } from "./kinds.ts";

const OTHER_CHOICES: Readonly<Record<string, string>> = { keep: "Keep the present one", key: "API key", none: "None" };

function credentialParts(kind: Kind, choice: string): readonly Part[] {
  if (choice === "key") return [BARE_KEY];
  const { parts = [] } = CREDENTIALS[choice] ?? {};
  return kind === KINDS.mail && choice === "oauth2" ? [MAILBOX, ...parts] : parts;
}

/** Makes a connection, or changes `stored`. */
export function ConnectionForm({ kind, stored: read }: { kind: Kind; stored?: Connection }): ReactNode {
  // As it was when the form was drawn, so that saving cannot undo what someone else has changed since.
  const [stored] = useState(read);
  const choices = stored ? ["keep", ...kind.credentials] : kind.credentials;
  const [choice, setChoice] = useState(choices[0] as string);
  const [setsHeaders, setSetsHeaders] = useState(!stored?.headers);
  const navigate = useNavigate();
  const where = stored ? kind.where : [NAME, ...kind.where];
  const credential = credentialParts(kind, choice);

  function authOf(values: Values): Spec | undefined {
    const { auth } = specOf(credential, values) as { auth?: Spec };
    return auth && choice !== "key" ? { type: choice, ...auth } : auth;
  }

  function write(values: Values): Promise<Connection> {
    const plain = [...where, ...kind.rules, ...LIMITS, ...TLS];
    const auth = authOf(values);
    const { headers } = specOf([HEADERS], values);
    if (!stored) return api.connections.create({ ...specOf(plain, values), auth, headers } as NewConnection);
    const patch = patchOf(plain, values, stored);
    if (choice !== "keep") patch.auth = auth ?? null;
    if (setsHeaders && (headers || stored.headers)) patch.headers = headers ?? null;
    return api.connections.update(stored.name, patch, { ifRevision: stored.revision });
  }
  const save = useAction((values: Values) => write(values).then(({ name }) => navigate(`/connections/${name}`)));

  return (
    <div className="form">
      <Form onSubmit={save.mutate}>
        <Parts of={where} stored={stored} />
        <hr />
        <Parts of={credential}>
          <SelectField
            label="Credential"
            hint="pcx adds it on the way out. It is never shown again."
            options={Object.fromEntries(
              choices.map((name) => [name, CREDENTIALS[name]?.label ?? OTHER_CHOICES[name] ?? name]),
            )}
            value={choice}
            onChange={(event) => setChoice(event.target.value)}
          />
        </Parts>
        <hr />
        {kind.rules.length > 0 && <Parts of={kind.rules} stored={stored} />}
        <FoldedParts title="Limits" of={LIMITS} stored={stored} />
        {kind !== KINDS.mail && (
          <details>
            <summary>Headers</summary>
            {stored?.headers && (
              <Checkbox
                label={`Replace ${stored.headers.join(", ")}`}
                onChange={(e) => setSetsHeaders(e.target.checked)}
              />
            )}
            {setsHeaders && <Parts of={[HEADERS]} />}
          </details>
        )}
        <FoldedParts title="TLS" of={TLS} stored={stored} />
        <Submit
          label={stored ? "Save" : "Create connection"}
          back={`/connections/${stored?.name ?? ""}`}
          error={save.error}
          busy={save.isPending}
        />
      </Form>
    </div>
  );
}
