import { isAscii } from "node:buffer";
import type { Socket } from "node:net";
import { hostname } from "node:os";
import { Readable } from "node:stream";
import SMTPConnection from "nodemailer/lib/smtp-connection";
import { parseMailbox } from "../../proto/config/mail.ts";
import { PcxError } from "../../proto/failure.ts";
import { withoutBrackets } from "../../proto/http.ts";
import type { Receipt } from "../../proto/module/mail-port.ts";
import { KiB } from "../../proto/units.ts";
import type { Token } from "../credentials/token-source.ts";
import type { Masker } from "../masking/masker.ts";
import type { Connection } from "../policy/connection.ts";
import type { Dialer } from "../upstream/dialer.ts";
import { type Extensions, isAsciiAddress } from "./compose.ts";
import { ehloNameOf } from "./rules.ts";

const PIECE_BYTES = 64 * KiB;
const MAX_REPLY_LENGTH = 300;
const NO_UTF8_RECIPIENT = "553 the server takes only ASCII addresses (no SMTPUTF8)";
const NO_UTF8_HEADERS = "553 the server takes only ASCII in from, replyTo and message ids (no SMTPUTF8)";

type SmtpError = Error & { code?: string; response?: string; recipient?: string; rejectedErrors?: SmtpError[] };
type Done<T> = (error?: SmtpError | null, result?: T) => void;

export interface Envelope {
  readonly from: string;
  readonly to: readonly string[];
}

/** The server would not take the credential. */
export class LoginRefused extends PcxError {}

/** nodemailer asks for SMTPUTF8 by the envelope alone. RFC 6531, 3.4 wants it for the headers too. */
class SmtpClient extends SMTPConnection {
  hasUtf8Headers = false;

  _sendCommand(command: string, ...rest: unknown[]): void {
    const lacksUtf8 = this.hasUtf8Headers && /^MAIL FROM:<[^>]*>(?!.* SMTPUTF8)/.test(command);
    // @ts-expect-error: nodemailer leaves this method out of its types.
    super._sendCommand(lacksUtf8 ? `${command} SMTPUTF8` : command, ...rest);
  }
}

/** One conversation with a mail server, on a socket that the guard dialled. It fails with `PcxError`s. */
export class SmtpSession {
  readonly address: string | undefined;
  readonly openedAt = performance.now();
  readonly #connection: Connection;
  readonly #socket: Socket;
  readonly #client: SmtpClient;
  #masker: Masker | undefined;
  #extensions: Extensions = { utf8: false, eightBit: false };

  static async dial(dialer: Dialer, connection: Connection, signal: AbortSignal): Promise<SmtpSession> {
    const { destination, timeouts } = connection;
    const tls = destination.secure ? { secureContext: destination.secureContext } : undefined;
    const { socket } = await dialer.dial(destination, { timeoutMs: timeouts.connectMs, tls, signal });
    return new SmtpSession(connection, socket);
  }

  private constructor(connection: Connection, socket: Socket) {
    const { host, port, secure, secureContext } = connection.destination;
    const { connectMs, headersMs, idleMs } = connection.timeouts;
    const isPlain = connection.document.mail?.starttls === false;
    this.#connection = connection;
    this.#masker = connection.masker;
    // An idle session must not keep a stopping process alive.
    this.#socket = socket.on("error", () => {}).unref();
    this.address = socket.remoteAddress;
    this.#client = new SmtpClient({
      name: ehloNameOf(connection.document, hostname(), socket.localAddress),
      connection: socket,
      host: withoutBrackets(host),
      port,
      secure,
      secured: secure,
      requireTLS: !isPlain,
      ignoreTLS: isPlain,
      // Stated, because the default gives way to NODE_TLS_REJECT_UNAUTHORIZED.
      tls: { secureContext, rejectUnauthorized: true },
      connectionTimeout: connectMs,
      greetingTimeout: connectMs,
      socketTimeout: Math.min(headersMs, idleMs),
      // Given this, nodemailer would also send a password as a token, where a server offers nothing else.
      customAuth: connection.secret.auth?.type === "oauth2" ? { XOAUTH2: xoauth2 } : {},
    }).on("error", () => {});
  }

  get isOpen(): boolean {
    return !this.#client.destroyed;
  }

  get extensions(): Extensions {
    return this.#extensions;
  }

  /** Resolves once the server has proved its name, unless it is a relay with no TLS. */
  async greet(): Promise<void> {
    await this.#step((done) => this.#client.connect(done)).catch((error: SmtpError) => {
      const isTls = error.code === "ETLS" || (this.#client.upgrading && error.code !== "ETIMEDOUT");
      // nodemailer calls any refusal of STARTTLS a TLS error, also one that is only for now.
      if (!isTls || error.response?.startsWith("4")) throw this.#failureOf(error);
      const advice =
        "it must offer STARTTLS, with a certificate for that name that tls.ca or a public authority signed. For a relay of your own with no TLS, see mail.starttls";
      throw new PcxError("tls_failed", `TLS with ${this.#host} failed (${this.#quote(error.message)}); ${advice}`);
    });
    const offers = this.#client.lastServerResponse || "";
    this.#extensions = { utf8: /^250[ -]SMTPUTF8\b/im.test(offers), eightBit: /^250[ -]8BITMIME\b/im.test(offers) };
  }

  async logIn(token: Token | undefined): Promise<void> {
    const { secret, document, name } = this.#connection;
    const { auth } = secret;
    if (auth?.type !== "basic" && auth?.type !== "oauth2") return;
    const user = auth.user ?? parseMailbox(document.from ?? "")?.address;
    if (user === undefined) throw new PcxError("invalid", `connection ${name} names no mailbox; give it auth.user`);
    this.#masker = token?.masker ?? this.#masker;
    const login = auth.type === "basic" ? { user, pass: auth.password } : xoauth2Login(user, token?.value);
    await this.#step((done) => this.#client.login(login, done)).catch((error: SmtpError) => {
      if (error.code !== "EAUTH" || error.response?.startsWith("4")) throw this.#failureOf(error);
      const said = this.#quote(error.response ?? error.message);
      throw new LoginRefused("upstream_failed", `${this.#host} refused the login (${said}); check the auth of ${name}`);
    });
  }

  /**
   * Resolves with the server's answer for each recipient, and fails if there is none. From `onHandedOver` on, the
   * server may have taken the mail whatever happens next.
   */
  async send({ from, to }: Envelope, message: Buffer, onHandedOver: () => void): Promise<Receipt[]> {
    const hasUtf8Headers = !isAscii(message.subarray(0, message.indexOf("\r\n\r\n")));
    // nodemailer would send these without the server's offer.
    const sendable = this.#extensions.utf8
      ? [...to]
      : to.filter((address) => !hasUtf8Headers && isAsciiAddress(address));
    const replies = new Map(to.map((address) => [address, hasUtf8Headers ? NO_UTF8_HEADERS : NO_UTF8_RECIPIENT]));
    if (sendable.length > 0) {
      const envelope = { from, to: sendable, size: message.length, use8BitMime: !isAscii(message) };
      this.#client.hasUtf8Headers = hasUtf8Headers;
      const stream = Readable.from(piecesOf(message), { objectMode: false }).once("end", onHandedOver);
      const { response, rejectedErrors = [] } = await this.#step<Pick<SmtpError, "response" | "rejectedErrors">>(
        (done) => this.#client.send(envelope, stream, done),
      ).catch((error: SmtpError) => {
        this.close();
        if (/^[45]\d\d/.test(error.response ?? "")) return error;
        if (error.code === "EMESSAGE" && !stream.readableEnded)
          return { response: `552 ${error.message}` } as SmtpError;
        throw this.#failureOf(error);
      });
      for (const address of sendable) replies.set(address, `${response}`);
      for (const refusal of rejectedErrors) replies.set(`${refusal.recipient}`, `${refusal.response}`);
    }
    return Array.from(replies, ([address, reply]) => ({ address, status: statusOf(reply), reply: this.#quote(reply) }));
  }

  quit(): void {
    this.#client.quit();
  }

  close(): void {
    this.#client.close();
    this.#socket.destroy();
  }

  get #host(): string {
    return this.#connection.destination.host;
  }

  /** nodemailer tells of a lost link by an event, a callback or both, as the step varies. */
  #step<T>(run: (done: Done<T>) => void): Promise<T> {
    return new Promise((resolve, reject) => {
      const done: Done<T> = (error, result) => {
        this.#client.off("error", done).off("end", onEnd);
        if (error) reject(error);
        else resolve(result as T);
      };
      // A callback that follows in the same turn says more.
      const onEnd = (): void => queueMicrotask(() => done(new Error("the connection closed")));
      this.#client.on("error", done).on("end", onEnd);
      run(done);
    });
  }

  #failureOf({ code, response, message }: SmtpError): PcxError {
    const kind = code === "ETIMEDOUT" ? "timeout" : response?.startsWith("5") ? "upstream_failed" : "unavailable";
    return new PcxError(kind, `${this.#host} broke off the conversation (${this.#quote(response ?? message)})`);
  }

  #quote(text: string): string {
    const bytes = Buffer.from(text).toString("latin1");
    const masked = Buffer.from(this.#masker?.maskText(bytes) ?? bytes, "latin1").toString();
    return masked.replace(/\p{Cc}+/gu, " ").slice(0, MAX_REPLY_LENGTH);
  }
}

function statusOf(reply: string): Receipt["status"] {
  if (reply.startsWith("2")) return "accepted";
  // RFC 5321, 4.5.3.1.10: older servers say 552 where they mean 452.
  return reply.startsWith("5") && !/^552.*(5\.5\.3|too many recipients)/i.test(reply) ? "rejected" : "deferred";
}

/** In pieces, so that the stream ends only when the socket has taken nearly all. */
function* piecesOf(message: Buffer): Generator<Buffer> {
  for (let at = 0; at < message.length; at += PIECE_BYTES) yield message.subarray(at, at + PIECE_BYTES);
}

function xoauth2Login(user: string, token: string | undefined): SMTPConnection.AuthenticationType {
  return { user, pass: token, method: "XOAUTH2", oauth2: {} as never };
}

/** In place of nodemailer's own, which would fetch tokens past the guard. */
async function xoauth2({ auth, sendCommand }: SMTPConnection.CustomAuthenticationContext): Promise<void> {
  const proof = Buffer.from(`user=${auth.credentials.user}\x01auth=Bearer ${auth.credentials.pass}\x01\x01`);
  const first = await sendCommand(`AUTH XOAUTH2 ${proof.toString("base64")}`);
  // A refusal comes as a challenge, and its status only after an empty line.
  const { status } = first.status === 334 ? await sendCommand("") : first;
  if (status !== 235) throw new Error("the token was refused");
}
