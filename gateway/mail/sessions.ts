import { MINUTE, SECOND } from "../../proto/units.ts";
import type { TokenSources } from "../credentials/token-sources.ts";
import type { Connection } from "../policy/connection.ts";
import type { FetchedSecrets } from "../secret-managers/fetched-secrets.ts";
import type { Dialer } from "../upstream/dialer.ts";
import { LoginRefused, SmtpSession } from "./session.ts";

const IDLE_MS = 30 * SECOND;
/** A busy session would otherwise never follow a change in DNS. */
export const MAX_AGE_MS = 5 * MINUTE;

const isTooOld = ({ openedAt }: SmtpSession): boolean => performance.now() - openedAt > MAX_AGE_MS;

/** Signed-in sessions, kept between mails. A connection's limits bound how many there are. */
export class SmtpSessions {
  readonly #dialer: Dialer;
  readonly #tokens: TokenSources;
  readonly #secrets: FetchedSecrets;
  readonly #idle = new WeakMap<Connection, Map<SmtpSession, NodeJS.Timeout>>();

  constructor(dialer: Dialer, tokens: TokenSources, secrets: FetchedSecrets) {
    this.#dialer = dialer;
    this.#tokens = tokens;
    this.#secrets = secrets;
  }

  takeIdle(connection: Connection): SmtpSession | undefined {
    const idle = this.#idle.get(connection);
    for (const [session, timer] of idle ?? []) {
      idle?.delete(session);
      clearTimeout(timer);
      if (!session.isOpen) continue;
      if (!isTooOld(session)) return session;
      session.quit();
    }
    return undefined;
  }

  async open(connection: Connection, signal: AbortSignal, mayRepeat = true): Promise<SmtpSession> {
    const tokens = this.#tokens.of(connection);
    const token = await tokens?.get();
    const session = await SmtpSession.dial(this.#dialer, connection, signal);
    const close = (): void => session.close();
    signal.addEventListener("abort", close);
    try {
      await session.greet();
      await session.logIn(token);
      return session;
    } catch (error) {
      close();
      if (!mayRepeat || !(error instanceof LoginRefused)) throw error;
      const renewed = token && tokens?.discard(token) ? connection : await this.#secrets.replace(connection);
      if (renewed) return this.open(renewed, signal, false);
      throw error;
    } finally {
      signal.removeEventListener("abort", close);
    }
  }

  giveBack(connection: Connection, session: SmtpSession): void {
    if (!session.isOpen) return;
    if (isTooOld(session)) {
      session.quit();
      return;
    }
    const idle = this.#idle.get(connection) ?? new Map();
    const retire = (): void => {
      idle.delete(session);
      session.quit();
    };
    this.#idle.set(connection, idle.set(session, setTimeout(retire, IDLE_MS).unref()));
  }
}
