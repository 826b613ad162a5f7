import { type ReactNode, useEffect, useRef } from "react";
import { Outlet, ScrollRestoration, useLocation } from "react-router";
import type { Session } from "../../proto/api/session.ts";
import { hasCode } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { actAs, send, workspaceInUrl } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { useIsConnected } from "../data/online.ts";
import { SessionContext } from "../data/session.ts";
import { DialogHost } from "../ui/dialog.tsx";
import { ErrorNotice } from "../ui/states.tsx";
import { Header } from "./header.tsx";

const HEARTBEAT_MS = 5 * SECOND;
const HEARTBEAT_TIMEOUT_MS = 10 * SECOND;

/** Whom this tab shows, and in which workspace. Only loading the page again changes either. */
let shown: Session | undefined;

/** Polled, so that every page notices an unreachable host, a changed role or an ended session. */
async function readSession(): Promise<{ session: Session; successor?: string }> {
  const signal = AbortSignal.timeout(HEARTBEAT_TIMEOUT_MS);
  const workspace = shown?.workspace ?? workspaceInUrl;
  const current = await send<Session>("GET", "/session", { query: { workspace }, signal });
  if (shown && shown.person !== current.person) return { session: shown, successor: current.person };
  shown = { ...current, workspace: workspace ?? current.workspace };
  actAs(shown);
  return { session: shown };
}

/** The header, banner and session around every signed-in page. */
export function Shell(): ReactNode {
  const { data, error } = useRead(["session"], readSession, { everyMs: HEARTBEAT_MS });
  const session = data?.session;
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
      <Banner successor={data?.successor} />
      {session && <Header />}
      <main id="main" ref={main} tabIndex={-1}>
        {session ? (
          // The key keeps what was typed or opened for one caller or run from passing to the next.
          <DialogHost key={pathname}>
            <Outlet />
          </DialogHost>
        ) : (
          !isSignedOut && <ErrorNotice error={error} />
        )}
      </main>
      <ScrollRestoration />
    </SessionContext>
  );
}

function Banner({ successor }: { successor: string | undefined }): ReactNode {
  const isConnected = useIsConnected();
  return (
    <div className="banner" role="status">
      {!isConnected && <p>The connection to pcx is lost, so this page may be out of date. Trying again…</p>}
      {successor && (
        <p>
          Another tab has signed in as {successor}, so this page can change nothing.{" "}
          <a href="/console/">Go on as {successor}</a>
        </p>
      )}
    </div>
  );
}
