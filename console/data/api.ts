import { type Client, createClient } from "../../client/index.ts";
import { createTransport } from "../../client/transport.ts";
import { watchedFetch } from "./connection.ts";

/** A chosen workspace lives below `/console/w/NAME`, so that no link has to carry it. */
export const namedWorkspace = /^\/console\/w\/([^/]+)/.exec(location.pathname)?.[1];

export function rootOf(workspace: string): string {
  return `/console/w/${workspace}`;
}

export const basename = namedWorkspace ? rootOf(namedWorkspace) : "/console/";

const options = { url: location.origin, fetch: watchedFetch };

/** For what belongs to no workspace, such as the session. */
export const { send } = createTransport(options);

/** The API, in the workspace that is shown. The frame sets it before any page is drawn. */
export let api: Client = createClient(options);

export function enterWorkspace(workspace: string): void {
  api = createClient({ ...options, workspace });
}
