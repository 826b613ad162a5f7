import type { FastifyReply } from "fastify";
import { z } from "zod";
import { lazy } from "../../../platform/descriptors.ts";
import type { OidcDocument } from "../../../proto/config/oidc.ts";
import { PcxError } from "../../../proto/failure.ts";
import { MINUTE } from "../../../proto/units.ts";
import type { Store } from "../../core/store/store.ts";
import { admit, forgetPerson, type PersonClaims } from "../../sign-in/people.ts";
import type { Checks } from "../../sign-in/provider.ts";
import type { SessionSubject } from "../../sign-in/tickets.ts";
import { Browser } from "../browser.ts";
import { CONSOLE_ROOT } from "../console.ts";
import { API_ROOT } from "../openapi.ts";
import { type OpenRoute, openRoute, type Route, route } from "../route.ts";
import type { SignInDeps } from "./sessions.ts";

const CALLBACK = "/session/oidc/callback";
const ATTEMPT_LIFE_MS = 10 * MINUTE;
const BINDING = "attempt to sign in";
/** A page of the console, short enough for a cookie. Anything else leads to its first. */
const NEXT = /^\/console\/[\x21-\x7e]{0,1000}$/;

/** A sign-in under way. The browser keeps it, sealed, so any host can finish it and a stranger makes none store anything. */
interface Attempt {
  readonly checks: Checks;
  readonly next: string;
  readonly expiresAt: number;
}

export function oidcRoutes({ sessions, store, requests, log, adminUrl }: SignInDeps): (Route | OpenRoute)[] {
  const provider = lazy(async () => new (await import("../../sign-in/provider.ts")).IdentityProvider(requests));

  /** A browser shows these answers as pages, so a refusal redirects to the console, which fetches the error's text. */
  async function lead(
    reply: FastifyReply,
    step: (browser: Browser, oidc: OidcDocument) => Promise<string>,
  ): Promise<void> {
    const browser = new Browser(reply, adminUrl());
    let location = `${CONSOLE_ROOT}sign-in`;
    try {
      const oidc = store.documents.get("oidc");
      if (!oidc) throw new PcxError("not_found", "no provider is set up; add oidc to pcx.yaml, or use a token");
      location = await step(browser, oidc);
    } catch (error) {
      if (!(error instanceof PcxError)) throw error;
      if (error.code !== "unauthenticated") log.warn({ client: reply.request.ip }, `not signed in: ${error.message}`);
      browser.setCookie("pcx_refusal", error.message, Date.now() + MINUTE);
    }
    reply.status(303).header("location", location);
  }

  async function welcome(
    personClaims: PersonClaims,
    { issuer, groupsClaim = "groups" }: OidcDocument,
  ): Promise<SessionSubject> {
    const attribution = { author: "oidc", reason: `sign in ${personClaims.name}` };
    const person = await store.change(attribution, (transaction) => admit(transaction, personClaims, issuer));
    if (!person?.tokenIds.length) {
      const why = personClaims.groups.length
        ? "is in no group that pcx.yaml gives a role; ask an operator to add you to one"
        : `has no groups in the provider's claim "${groupsClaim}"; ask an operator to check oidc.scopes and oidc.groupsClaim`;
      throw new PcxError("denied", `${personClaims.name} ${why}`);
    }
    if (sessions.identitiesOf(person).length > 0) return person;
    throw new PcxError("denied", `${person.name} is disabled; an admin can enable them`);
  }

  return [
    openRoute({
      id: "session.oidc",
      method: "GET",
      path: "/session/oidc",
      summary: "Send the browser to the OpenID Connect provider",
      query: z.strictObject({ next: z.string().optional().describe("The page of the console to come back to.") }),
      redirects: true,
      answer: ({ query: { next = "" } }, reply) =>
        lead(reply, async (browser, oidc) => {
          const { url, checks } = await (await provider()).begin(oidc, browser.origin + API_ROOT + CALLBACK);
          const attempt = {
            checks,
            next: NEXT.test(next) ? next : CONSOLE_ROOT,
            expiresAt: Date.now() + ATTEMPT_LIFE_MS,
          };
          browser.setCookie("pcx_oidc", seal(attempt, store), attempt.expiresAt);
          return url.href;
        }),
    }),
    openRoute({
      id: "session.oidcCallback",
      method: "GET",
      path: CALLBACK,
      summary: "Take the browser back from the provider, and set the session's cookie",
      redirects: true,
      answer: (_, reply) =>
        lead(reply, async (browser, oidc) => {
          const { checks, next } = open(browser.cookie("pcx_oidc"), store);
          browser.setCookie("pcx_oidc");
          const personClaims = await (await provider()).finish(
            oidc,
            new URL(reply.request.url, browser.origin),
            checks,
          );
          const { secret, ticket } = await sessions.begin(await welcome(personClaims, oidc));
          await sessions.end(browser.cookie("pcx_session"));
          browser.setCookie("pcx_session", secret, ticket.expiresAt);
          log.info({ person: ticket.name, by: "oidc", client: reply.request.ip }, "signed in");
          return next;
        }),
    }),
    route({
      id: "person.forget",
      method: "DELETE",
      path: "/people/:name",
      summary: "Forget someone who signed in through the provider: their sessions end, and their name is free",
      needs: "operator",
      answer: ({ name, change }) => change(`forget ${name}`, (transaction) => forgetPerson(transaction, name)),
    }),
  ];
}

function seal(attempt: Attempt, { keyring, documents }: Store): string {
  return keyring.seal(keyring.inUse(documents), BINDING, attempt).toString("base64url");
}

function open(cookie: string | undefined, { keyring, documents }: Store): Attempt {
  const sealed = Buffer.from(cookie ?? "", "base64url");
  try {
    const attempt = keyring.knowsKeyOf(sealed, documents) && (keyring.open(BINDING, sealed) as Attempt);
    if (attempt && attempt.expiresAt > Date.now()) return attempt;
  } catch {
    // No host sealed it.
  }
  throw new PcxError("unauthenticated", "that sign-in took too long, or began in another browser; sign in again");
}
