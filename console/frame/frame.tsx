import { type ReactNode, useEffect, useRef } from "react";
import { Outlet, ScrollRestoration, useLocation } from "react-router";
import type { Session } from "../../proto/api/session.ts";
import { hasCode } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { enterWorkspace, namedWorkspace, send } from "../data/api.ts";
import { useIsConnected } from "../data/connection.ts";
import { useRead } from "../data/hooks.ts";
import { SessionContext } from "../data/session.ts";
import { Problem } from "../ui/states.tsx";
import { Header } from "./header.tsx";

const HEARTBEAT_MS = 5 * SECOND;
const HEARTBEAT_TIMEOUT_MS = 10 * SECOND;

/** Read again and again, so that every page learns of a silent host, a changed role or an ended session. */
async function readSession(): Promise<Session> {
  const signal = AbortSignal.timeout(HEARTBEAT_TIMEOUT_MS);
  const session = await send<Session>("GET", "/session", { query: { workspace: namedWorkspace }, signal });
  // Never another in its place: a change meant for one workspace must not land in the next.
  const workspace = namedWorkspace ?? session.workspace;
  enterWorkspace(workspace);
  return { ...session, workspace };
}

/** What surrounds every page of someone who is signed in. */
export function Frame(): ReactNode {
  const { data: session, error } = useRead(["session"], readSession, { everyMs: HEARTBEAT_MS });
  const isSignedOut = hasCode(error, "unauthenticated") || hasCode(error, "denied");
  useEffect(() => {
    const next = location.pathname + location.search;
    if (isSignedOut) location.replace(`/console/sign-in?${new URLSearchParams({ next })}`);
  }, [isSignedOut]);

  // A new page is read from its top, as it would be after a full load.
  const main = useRef<HTMLElement>(null);
  const { pathname } = useLocation();
  useEffect(() => {
    if (pathname && !document.activeElement?.closest(".tabs")) main.current?.focus({ preventScroll: true });
  }, [pathname]);

  return (
    <SessionContext value={session}>
      <a className="skip" href="#main">
        Skip to the page
      </a>
      <ConnectionBanner />
      {session && <Header />}
      <main id="main" ref={main} tabIndex={-1}>
        {session ? <Outlet /> : !isSignedOut && <Problem error={error} />}
      </main>
      <ScrollRestoration />
    </SessionContext>
  );
}

function ConnectionBanner(): ReactNode {
  const isConnected = useIsConnected();
  return (
    <div className="banner" role="status">
      {!isConnected && <p>The connection to pcx is lost, so this page may be out of date. Trying again…</p>}
    </div>
  );
}
