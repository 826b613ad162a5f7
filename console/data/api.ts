import { type Client, createClient } from "../../client/index.ts";
import { createTransport } from "../../client/transport.ts";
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

/** The API, in the workspace that is shown. The shell sets it before any page renders. */
export let api: Client = createClient(options);

export function selectWorkspace(workspace: string): void {
  api = createClient({ ...options, workspace });
}
