import type { Identity } from "../../access/directory.ts";
import type { State } from "../../mesh/mesh.ts";
import type { SignInProof } from "../../proto/api/session.ts";
import { documentKey } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { MINUTE } from "../../proto/units.ts";
import { type ApiAuthenticator, authorOf, isOperator } from "../core/auth/identity.ts";
import { type SessionSubject, type Ticket, Tickets } from "./tickets.ts";

const LINK_LIFE_MS = 15 * MINUTE;

export interface IssuedTicket {
  readonly secret: string;
  readonly ticket: Ticket;
}

/**
 * Who is signed in. A session holds no rights: it names the tokens that it stands for, and each request looks those up
 * as if it had shown one. So a revocation or a new role counts here as soon as it does anywhere.
 */
export class Sessions {
  readonly #sessions: Tickets;
  readonly #links: Tickets;
  readonly #authenticator: ApiAuthenticator;
  readonly #lifeMs: () => number;

  constructor(state: State, authenticator: ApiAuthenticator, lifeMs: () => number) {
    this.#sessions = new Tickets(state, "session");
    this.#links = new Tickets(state, "link");
    this.#authenticator = authenticator;
    this.#lifeMs = lifeMs;
  }

  link(identity: Identity): Promise<IssuedTicket> {
    return issue(this.#links, subjectOf(identity), LINK_LIFE_MS);
  }

  async signIn(credential: SignInProof): Promise<IssuedTicket> {
    if ("token" in credential) {
      const identity = this.#authenticator.byToken(credential.token);
      if (identity) return this.begin(subjectOf(identity));
      throw new PcxError("unauthenticated", "that token is unknown, expired or revoked; check that it is whole");
    }
    const link = await this.#links.take(credential.code);
    if (link && this.identitiesOf(link).length > 0) return this.begin(link);
    throw new PcxError("unauthenticated", "that link was used already, or has expired; `pcx console` makes another");
  }

  begin(subject: SessionSubject): Promise<IssuedTicket> {
    return issue(this.#sessions, subject, this.#lifeMs());
  }

  async find(secret: string | undefined): Promise<Ticket> {
    const ticket = secret && (await this.#sessions.read(secret));
    if (ticket) return ticket;
    throw signedOut();
  }

  /** The person's current identity in each of their workspaces. */
  identitiesOf({ tokenIds }: SessionSubject): Identity[] {
    return this.#authenticator.peopleFor(tokenIds);
  }

  /** The identity that a session uses for a request about this workspace. */
  identityOf(ticket: Ticket, workspace: unknown): Identity {
    const identities = this.identitiesOf(ticket);
    const identity =
      identities.find(isOperator) ?? identities.find(({ caller }) => caller.workspace === workspace) ?? identities[0];
    if (identity) return identity;
    throw signedOut();
  }

  async end(secret: string | undefined): Promise<void> {
    if (secret) await this.#sessions.take(secret);
  }

  async endAllOf(identity: Identity): Promise<void> {
    const { name } = subjectOf(identity);
    await Promise.all([this.#sessions.endAllOf(name), this.#links.endAllOf(name)]);
  }

  /** Call with the keys that changed. Otherwise enabling a person again would bring their old sessions back. */
  async endDisabled(keys: readonly string[]): Promise<void> {
    for (const key of keys.filter((each) => each.startsWith(documentKey("disabled-caller", "")))) {
      const [, workspace = "", name = ""] = key.split("/");
      const person = this.#authenticator.disabledPerson({ workspace, name });
      if (person) await this.endAllOf(person);
    }
  }

  async sweep(): Promise<void> {
    await Promise.all([this.#sessions.sweep(), this.#links.sweep()]);
  }
}

async function issue(tickets: Tickets, { name, tokenIds }: SessionSubject, lifeMs: number): Promise<IssuedTicket> {
  const ticket = { name, tokenIds, expiresAt: Date.now() + lifeMs };
  return { ticket, secret: await tickets.issue(ticket) };
}

function subjectOf(identity: Identity): SessionSubject {
  const { caller, tokenId } = identity;
  if (caller.kind === "person") return { name: authorOf(identity), tokenIds: tokenId ? [tokenId] : null };
  throw new PcxError("denied", `denied: only a person signs in, and caller ${caller.name} is not one`);
}

function signedOut(): PcxError {
  return new PcxError("unauthenticated", "you are not signed in, or your session has ended; sign in");
}
