import { type Client, createClient } from "../../client/index.ts";
import { createTransport, type Fetch } from "../../client/transport.ts";
import type { Session } from "../../proto/api/session.ts";
import { consoleFetch } from "./online.ts";

/** A chosen workspace lives below `/console/w/NAME`, so that no link has to carry it. */
export const workspaceInUrl = /^\/console\/w\/([^/]+)/.exec(location.pathname)?.[1];

export function workspaceRoot(workspace: string): string {
  return `/console/w/${workspace}`;
}

export const basename = workspaceInUrl ? workspaceRoot(workspaceInUrl) : "/console/";

const options = { url: location.origin, fetch: consoleFetch };

/** For what belongs to no workspace, such as the session. */
export const { send } = createTransport(options);

/** The API, as the person and in the workspace that are shown. The shell sets it before any page renders. */
export let api: Client = createClient(options);

/** All tabs share one cookie. Each request names this tab's person, so the host refuses it if another has signed in. */
export function actAs({ person, workspace }: Session): void {
  const fetch: Fetch = (url, init) =>
    consoleFetch(url, { ...init, headers: { ...init.headers, "pcx-person": encodeURIComponent(person) } });
  api = createClient({ ...options, fetch, workspace });
}
