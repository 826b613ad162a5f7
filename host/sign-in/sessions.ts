import type { State } from "../../mesh/mesh.ts";
import type { Credential } from "../../proto/api/session.ts";
import { documentKey } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { MINUTE } from "../../proto/units.ts";
import { authorOf, isOperator, type Principal, type Principals } from "../core/auth/identity.ts";
import { type Holder, type Ticket, Tickets } from "./tickets.ts";

const LINK_LIFE_MS = 15 * MINUTE;

export interface Issued {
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
  readonly #principals: Principals;
  readonly #lifeMs: () => number;

  constructor(state: State, principals: Principals, lifeMs: () => number) {
    this.#sessions = new Tickets(state, "session");
    this.#links = new Tickets(state, "link");
    this.#principals = principals;
    this.#lifeMs = lifeMs;
  }

  link(principal: Principal): Promise<Issued> {
    return issue(this.#links, holderOf(principal), LINK_LIFE_MS);
  }

  async signIn(credential: Credential): Promise<Issued> {
    if ("token" in credential) {
      const principal = this.#principals.byToken(credential.token);
      if (principal) return this.begin(holderOf(principal));
      throw new PcxError("unauthenticated", "that token is unknown, expired or revoked; check that it is whole");
    }
    const link = await this.#links.take(credential.code);
    if (link && this.seatsOf(link).length > 0) return this.begin(link);
    throw new PcxError("unauthenticated", "that link was used already, or has expired; `pcx console` makes another");
  }

  begin(holder: Holder): Promise<Issued> {
    return issue(this.#sessions, holder, this.#lifeMs());
  }

  async find(secret: string | undefined): Promise<Ticket> {
    const ticket = secret && (await this.#sessions.read(secret));
    if (ticket) return ticket;
    throw signedOut();
  }

  /** The person as they now stand in each of their workspaces. */
  seatsOf({ tokenIds }: Holder): Principal[] {
    return this.#principals.standingFor(tokenIds);
  }

  /** The seat from which a request about this workspace is made. */
  principalOf(ticket: Ticket, workspace: unknown): Principal {
    const seats = this.seatsOf(ticket);
    const seat = seats.find(isOperator) ?? seats.find(({ caller }) => caller.workspace === workspace) ?? seats[0];
    if (seat) return seat;
    throw signedOut();
  }

  async end(secret: string | undefined): Promise<void> {
    if (secret) await this.#sessions.take(secret);
  }

  async endAllOf(principal: Principal): Promise<void> {
    const { name } = holderOf(principal);
    await Promise.all([this.#sessions.endAllOf(name), this.#links.endAllOf(name)]);
  }

  /** Call with the keys that changed. Otherwise enabling a person again would bring their old sessions back. */
  async endDisabled(keys: readonly string[]): Promise<void> {
    for (const key of keys.filter((each) => each.startsWith(documentKey("disabled-caller", "")))) {
      const [, workspace = "", name = ""] = key.split("/");
      const person = this.#principals.disabledPerson({ workspace, name });
      if (person) await this.endAllOf(person);
    }
  }

  async sweep(): Promise<void> {
    await Promise.all([this.#sessions.sweep(), this.#links.sweep()]);
  }
}

async function issue(tickets: Tickets, { name, tokenIds }: Holder, lifeMs: number): Promise<Issued> {
  const ticket = { name, tokenIds, expiresAt: Date.now() + lifeMs };
  return { ticket, secret: await tickets.issue(ticket) };
}

function holderOf(principal: Principal): Holder {
  const { caller, tokenId } = principal;
  if (caller.kind === "person") return { name: authorOf(principal), tokenIds: tokenId ? [tokenId] : null };
  throw new PcxError("denied", `denied: only a person signs in, and caller ${caller.name} is not one`);
}

function signedOut(): PcxError {
  return new PcxError("unauthenticated", "you are not signed in, or your session has ended; sign in");
}
