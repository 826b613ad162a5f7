import { loginBinding } from "../../access/connection-secret.ts";
import { decodeJson } from "../../mesh/format.ts";
import type { Mesh, Requests } from "../../mesh/mesh.ts";
import type { ConnectionDocument, Documents, Named } from "../../proto/config/documents.ts";
import type { BegunLogin, Login, LoginAttempt, LoginRequest } from "../../proto/config/login.ts";
import { PcxError } from "../../proto/failure.ts";
import { encodeGatewayRequest } from "../../proto/gateway/rpc.ts";
import { MINUTE } from "../../proto/units.ts";
import { setLogin } from "../core/resources/connections.ts";
import { existing } from "../core/resources/resource.ts";
import type { Store } from "../core/store/store.ts";
import { Tickets } from "./tickets.ts";

export const LOGIN_LIFE_MS = 10 * MINUTE;
/** Discovery is several requests. */
const TIMEOUT_MS = MINUTE;

/** A login under way. Its ticket is the OAuth `state`. */
interface LoginTicket {
  /** Who began it, as the audit log has it. */
  readonly name: string;
  readonly expiresAt: number;
  /** The connection as it then stood. */
  readonly binding: string;
  /** Sealed by a gateway. */
  readonly attempt: string;
}

/** Logs connections in to their APIs. A gateway makes every request, and any host may finish what another began. */
export class ConnectionLogins {
  readonly #requests: Requests;
  readonly #store: Store;
  readonly #tickets: Tickets<LoginTicket>;

  constructor({ state, requests }: Mesh, store: Store) {
    this.#requests = requests;
    this.#store = store;
    this.#tickets = new Tickets(state, "login");
  }

  async begin({ workspace, name }: Named, author: string, redirectUri: string): Promise<BegunLogin> {
    await this.#store.replica.catchUp();
    const binding = loginBinding(existing(this.#store.documents, "connection", { workspace, name }));
    const question = { op: "login", step: "begin", workspace, connection: name, redirectUri } as const;
    const { url: stateless, attempt } = await this.#ask<LoginAttempt>(question);
    const expiresAt = Date.now() + LOGIN_LIFE_MS;
    const url = new URL(stateless);
    url.searchParams.set("state", await this.#tickets.issue({ name: author, expiresAt, binding, attempt }));
    return { url: url.href, expiresAt: new Date(expiresAt).toISOString() };
  }

  /** `callback` is the whole URL that the browser came back to. */
  async finish({ workspace, name }: Named, author: string, callback: string): Promise<void> {
    const state = new URL(callback).searchParams.get("state") ?? "";
    // Read first, so that nobody else can use it up.
    const ticket = (await this.#tickets.read(state))?.name === author && (await this.#tickets.take(state));
    if (!ticket)
      throw new PcxError("invalid", "that login has expired, was used, or was begun by someone else; begin again");
    const unchanged = (documents: Documents): ConnectionDocument => {
      const connection = existing(documents, "connection", { workspace, name });
      if (loginBinding(connection) === ticket.binding) return connection;
      throw new PcxError("conflict", `that login is not for connection ${name} as it now stands; begin again`);
    };
    await this.#store.replica.catchUp();
    unchanged(this.#store.documents);

    const { attempt } = ticket;
    const sealed = await this.#ask<string>({
      op: "login",
      step: "finish",
      workspace,
      connection: name,
      attempt,
      callback,
    });
    const login = this.#store.keyring.open(ticket.binding, Buffer.from(sealed, "base64")) as Login;
    await this.#store.change({ author, reason: `log in to connection ${name}` }, (transaction) =>
      setLogin(transaction, unchanged(transaction.documents), { login, by: author }),
    );
  }

  sweep(): Promise<void> {
    return this.#tickets.sweep();
  }

  async #ask<Answer>(question: LoginRequest): Promise<Answer> {
    const options = { timeoutMs: TIMEOUT_MS };
    return decodeJson(await this.#requests.send({ tier: "gateway" }, encodeGatewayRequest(question), options));
  }
}
