/** What a request must show before its cookie counts. */
import { isIP } from "node:net";
import { parse, serialize } from "cookie";
import type { FastifyReply, FastifyRequest } from "fastify";
import { PcxError } from "../../proto/failure.ts";
import { CONSOLE_HEADER, PERSON_HEADER, withoutBrackets } from "../../proto/http.ts";
import { SECOND } from "../../proto/units.ts";
import { API_ROOT } from "./openapi.ts";

/** The provider sends the browser back from another site, and a strict cookie would stay behind. */
const SAME_SITE = { pcx_session: "strict", pcx_oidc: "lax", pcx_refusal: "strict" } as const;
type CookieName = keyof typeof SAME_SITE;

/** One request of a browser that knows this listener by a name of its own. */
export class Browser {
  /** Such as `https://pcx.example.com`. */
  readonly origin: string;
  readonly #reply: FastifyReply;

  constructor(reply: FastifyReply, adminUrl: string | undefined) {
    this.origin = originOf(reply.request, adminUrl);
    this.#reply = reply;
  }

  /** Another site cannot send the header without CORS permission, which no host gives, and cannot forge `Origin`. */
  requireConsole(): this {
    const { origin = this.origin, [CONSOLE_HEADER]: mark } = this.#reply.request.headers;
    if (mark !== "1")
      throw new PcxError("denied", `denied: a request that uses a session needs the header ${CONSOLE_HEADER}: 1`);
    if (origin === this.origin) return this;
    throw new PcxError(
      "denied",
      `denied: a page at ${origin} may not use a session of ${this.origin}; if that is the console's address, set adminUrl to it in pcx.yaml, and have the load balancer pass Host on`,
    );
  }

  /** Tabs share a cookie, so the session may no longer be that of the person whom the page shows. */
  requirePerson(person: string): void {
    const shown = this.#reply.request.headers[PERSON_HEADER];
    if (shown === undefined || shown === encodeURIComponent(person)) return;
    throw new PcxError(
      "conflict",
      `this browser has since signed in as ${person}, so nothing was done; sign in as before in another tab, or load the page again`,
    );
  }

  cookie(name: CookieName): string | undefined {
    return parse(this.#reply.request.headers.cookie ?? "")[this.#fullName(name)];
  }

  /** With no value, removes it. */
  setCookie(name: CookieName, value = "", expiresAt = 0): void {
    const secure = this.#isSecure;
    const maxAge = Math.max(0, Math.ceil((expiresAt - Date.now()) / SECOND));
    const options = { httpOnly: true, secure, sameSite: SAME_SITE[name], path: secure ? "/" : API_ROOT, maxAge };
    this.#reply.header("set-cookie", serialize(this.#fullName(name), value, options));
  }

  get #isSecure(): boolean {
    return this.origin.startsWith("https:");
  }

  /** The prefix keeps a neighbouring subdomain from planting a cookie of that name. */
  #fullName(name: CookieName): string {
    return this.#isSecure ? `__Host-${name}` : name;
  }
}

function originOf({ protocol, headers }: FastifyRequest, adminUrl: string | undefined): string {
  const reached = URL.parse(`${protocol}://${headers.host}`);
  const configured = URL.parse(adminUrl ?? "");
  // Some load balancers leave the port out.
  if (configured && [configured.host, configured.hostname].includes(reached?.host ?? "")) return configured.origin;
  if (reached && isOwn(reached)) return reached.origin;
  throw new PcxError(
    "denied",
    `denied: this host does not know itself as ${headers.host}; to use the console there, set adminUrl in pcx.yaml`,
  );
}

/** Whoever owns any other name can point it here, and the browser would take their page for ours. */
function isOwn(url: URL): boolean {
  // Over TLS, the browser has checked the name against our certificate.
  return url.protocol === "https:" || url.hostname === "localhost" || isIP(withoutBrackets(url.hostname)) !== 0;
}
