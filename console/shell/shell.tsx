import { type ReactNode, useEffect, useRef } from "react";
import { Outlet, ScrollRestoration, useLocation } from "react-router";
import type { Session } from "../../proto/api/session.ts";
import { hasCode } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { selectWorkspace, send, workspaceInUrl } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { useIsConnected } from "../data/online.ts";
import { SessionContext } from "../data/session.ts";
import { ErrorNotice } from "../ui/states.tsx";
import { Header } from "./header.tsx";

const HEARTBEAT_MS = 5 * SECOND;
const HEARTBEAT_TIMEOUT_MS = 10 * SECOND;

/** Polled, so that every page notices an unreachable host, a changed role or an ended session. */
async function readSession(): Promise<Session> {
  const signal = AbortSignal.timeout(HEARTBEAT_TIMEOUT_MS);
  const session = await send<Session>("GET", "/session", { query: { workspace: workspaceInUrl }, signal });
  // The URL's workspace always wins, so that a change meant for one workspace is never made in another.
  const workspace = workspaceInUrl ?? session.workspace;
  selectWorkspace(workspace);
  return { ...session, workspace };
}

/** The header, banner and session around every signed-in page. */
export function Shell(): ReactNode {
  const { data: session, error } = useRead(["session"], readSession, { everyMs: HEARTBEAT_MS });
  const isSignedOut = hasCode(error, "unauthenticated") || hasCode(error, "denied");
  useEffect(() => {
    const next = location.pathname + location.search;
    if (isSignedOut) location.replace(`/console/sign-in?${new URLSearchParams({ next })}`);
  }, [isSignedOut]);

  // Moves the focus to the top of each new page, as a full load would.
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
        {session ? <Outlet /> : !isSignedOut && <ErrorNotice error={error} />}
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
