import { type ReactNode, useEffect, useRef } from "react";
import { createClient } from "../../../client/index.ts";
import type { Connection } from "../../../proto/api/admin.ts";
import { api, workspaceRoot } from "../../data/api.ts";
import { useAction } from "../../data/hooks.ts";
import { consoleFetch } from "../../data/online.ts";
import { ActionButton } from "../../ui/dialog.tsx";
import { Facts, Page, Section } from "../../ui/page.tsx";
import { ErrorNotice } from "../../ui/states.tsx";
import { Time } from "../../ui/time.tsx";

/** One for every connection and workspace, since a fixed client must register it. */
const REDIRECT_URI = `${location.origin}/console/connections/_login`;
/** Holds the connection that this tab has left to log in to. */
const PENDING = "pcx-login";

export function Login({
  of: { workspace, name, login },
  mayChange,
}: {
  of: Connection;
  mayChange: boolean;
}): ReactNode {
  async function begin(): Promise<void> {
    const { url } = await api.connections.beginLogin(name, { redirectUri: REDIRECT_URI });
    sessionStorage.setItem(PENDING, JSON.stringify({ workspace, name }));
    location.assign(url);
  }
  return (
    <Section title="Login" description="Every caller of this connection acts as the account that is logged in.">
      <Facts
        of={{
          "Logged in": login ? <Time at={login.at} /> : "No",
          By: login?.by,
          Lasts: login && (login.expiresAt ? <Time at={login.expiresAt} /> : "Until the API ends it"),
        }}
      />
      {mayChange && (
        <div className="row">
          <ActionButton
            label={login ? "Log in again" : "Log in"}
            title={`Log in to ${name}`}
            confirm="Go on"
            act={begin}
          >
            <p>You go to the API's own page, and then come back. A client that you registered there must allow:</p>
            <p className="mono">{REDIRECT_URI}</p>
          </ActionButton>
          {login && (
            <ActionButton
              label="Log out"
              kind="danger"
              title={`Log out of ${name}`}
              act={() => api.connections.logout(name)}
            >
              <p>pcx forgets its tokens. To end them too, revoke pcx's access at the API.</p>
            </ActionButton>
          )}
        </div>
      )}
    </Section>
  );
}

async function finish(): Promise<void> {
  const pending = sessionStorage.getItem(PENDING);
  if (!pending) throw new Error("This tab has begun no login. Open the connection, and log in from there.");
  sessionStorage.removeItem(PENDING);
  const { workspace, name } = JSON.parse(pending) as Connection;
  const client = createClient({ url: location.origin, fetch: consoleFetch, workspace });
  await client.connections.finishLogin(name, location.href);
  location.replace(`${workspaceRoot(workspace)}/connections/${name}`);
}

/** Where the issuer sends the browser back to. */
export default function LoginReturnPage(): ReactNode {
  const { mutate, error } = useAction(finish);
  const hasBegun = useRef(false);
  useEffect(() => {
    if (!hasBegun.current) mutate();
    hasBegun.current = true;
  }, [mutate]);
  return (
    <Page title="Login" parent={{ label: "Connections", to: "/connections" }}>
      {error ? <ErrorNotice error={error} /> : <p className="loading muted">Finishing the login…</p>}
    </Page>
  );
}
