import type { FastifyReply } from "fastify";
import type { Logger } from "pino";
import type { Requests } from "../../../mesh/mesh.ts";
import { Session, SignInLink, SignInMethods, SignInProof } from "../../../proto/api/session.ts";
import { PcxError } from "../../../proto/failure.ts";
import { CONSOLE_HEADER } from "../../../proto/http.ts";
import { isOperator } from "../../core/auth/identity.ts";
import { listWorkspaces } from "../../core/resources/workspaces.ts";
import type { Store } from "../../core/store/store.ts";
import type { IssuedTicket, Sessions } from "../../sign-in/sessions.ts";
import type { Ticket } from "../../sign-in/tickets.ts";
import { Browser } from "../browser.ts";
import { CONSOLE_ROOT } from "../console.ts";
import { type OpenRoute, openRoute, type Route, route } from "../route.ts";

export interface SignInDeps {
  readonly sessions: Sessions;
  readonly store: Store;
  readonly requests: Requests;
  readonly log: Logger;
  adminUrl(): string | undefined;
}

export function linkTo(origin: string, { secret, ticket }: IssuedTicket): SignInLink {
  // A fragment is never sent, so no proxy logs it and no preview of the link uses it up.
  return { url: `${origin}${CONSOLE_ROOT}sign-in#code=${secret}`, expiresAt: new Date(ticket.expiresAt).toISOString() };
}

export function sessionRoutes({ sessions, store: { documents }, log, adminUrl }: SignInDeps): (Route | OpenRoute)[] {
  const consoleOf = (reply: FastifyReply): Browser => new Browser(reply, adminUrl()).requireConsole();

  function viewOf(ticket: Ticket, wanted?: string): Session {
    const identity = sessions.identityOf(ticket, wanted);
    const { name, role = "viewer", workspace } = identity.caller;
    const operator = isOperator(identity);
    const workspaces = operator
      ? listWorkspaces(documents).map((each) => each.name)
      : sessions.identitiesOf(ticket).map(({ caller }) => caller.workspace);
    const expiresAt = new Date(ticket.expiresAt).toISOString();
    const chosen = workspaces.find((each) => each === wanted) ?? workspace;
    return { name, person: ticket.name, role, workspace: chosen, workspaces, operator, expiresAt };
  }

  return [
    openRoute({
      id: "session.methods",
      method: "GET",
      path: "/session/methods",
      summary: "Say which ways to sign in there are, besides a token and a link",
      reply: SignInMethods,
      answer(_, reply) {
        const browser = CONSOLE_HEADER in reply.request.headers ? consoleOf(reply) : undefined;
        const refusal = browser?.cookie("pcx_refusal");
        if (refusal) browser?.setCookie("pcx_refusal");
        return { oidc: documents.get("oidc") !== undefined, refusal };
      },
    }),
    openRoute({
      id: "session.create",
      method: "POST",
      path: "/session",
      summary: "Sign a person in, and set the session's cookie",
      body: SignInProof,
      reply: Session,
      async answer({ body }, reply) {
        const browser = consoleOf(reply);
        const { secret, ticket } = await sessions.signIn(body);
        await sessions.end(browser.cookie("pcx_session"));
        browser.setCookie("pcx_session", secret, ticket.expiresAt);
        log.info(
          { person: ticket.name, by: "token" in body ? "token" : "link", client: reply.request.ip },
          "signed in",
        );
        return viewOf(ticket);
      },
    }),
    openRoute({
      id: "session.get",
      method: "GET",
      path: "/session",
      summary: "Say who the cookie's session belongs to",
      reply: Session,
      answer: async ({ workspace }, reply) =>
        viewOf(await sessions.find(consoleOf(reply).cookie("pcx_session")), workspace),
    }),
    openRoute({
      id: "session.delete",
      method: "DELETE",
      path: "/session",
      summary: "End the cookie's session",
      async answer(_, reply) {
        const browser = consoleOf(reply);
        await sessions.end(browser.cookie("pcx_session"));
        browser.setCookie("pcx_session");
      },
    }),
    route({
      id: "session.link",
      method: "POST",
      path: "/session/links",
      summary: "Make a link that signs the token's person in, once",
      needs: "person",
      reply: SignInLink,
      creates: true,
      async answer({ identity, bySession, origin }) {
        // Or a session could renew itself for ever.
        if (bySession) throw new PcxError("denied", "denied: a link is made with a token; run `pcx console`");
        return linkTo(adminUrl() ?? origin, await sessions.link(identity));
      },
    }),
    route({
      id: "session.endAll",
      method: "DELETE",
      path: "/sessions",
      summary: "End every session and link of the person who asks",
      needs: "person",
      answer: ({ identity }) => sessions.endAllOf(identity),
    }),
  ];
}
