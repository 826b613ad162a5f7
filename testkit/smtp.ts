import { once } from "node:events";
import type { AddressInfo, Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { SMTPServer, type SMTPServerOptions } from "smtp-server";
import type { Certificate } from "./certificates.ts";
import { atEnd } from "./lifetime.ts";
import { LOOPBACK } from "./upstream.ts";

export const MAIL_LOGIN = { type: "basic", user: "ops", password: "mail-password-0123" };

interface Received {
  readonly from: string;
  readonly to: string[];
  readonly raw: Buffer;
  readonly secure: boolean;
  readonly ehlo: string;
  /** The parameters of MAIL FROM. */
  readonly parameters: object;
}

export interface MailServer {
  readonly port: number;
  readonly received: Received[];
  /** The user of each attempt to sign in. */
  readonly logins: string[];
  readonly sockets: Socket[];
  /** The keys of a connection that may send through it. */
  readonly connection: { url: string; private: string[]; tls: { ca: string }; auth: object; from: string };
}

export interface MailBehaviour
  extends Pick<
    SMTPServerOptions,
    "secure" | "hideSMTPUTF8" | "hide8BITMIME" | "disabledCommands" | "size" | "authMethods"
  > {
  /** A reply code that refuses this recipient, after those that were taken. */
  refuse?(address: string, taken: number): number | undefined;
  /** What follows the mail's last byte, in place of 250. */
  afterData?(mail: Received): number | "drop" | "silence" | undefined;
  takesToken?(token: string | undefined): boolean;
}

function reply(responseCode: number | undefined, words: string): Error | undefined {
  return responseCode ? Object.assign(new Error(words), { responseCode }) : undefined;
}

/** A real SMTP server on loopback for the length of the current test. */
export async function startMailServer(
  { ca, cert, key }: Certificate,
  behaviour: MailBehaviour = {},
): Promise<MailServer> {
  const { refuse, afterData, takesToken, ...options } = behaviour;
  const received: Received[] = [];
  const logins: string[] = [];
  const sockets: Socket[] = [];
  const smtp = new SMTPServer({
    authMethods: ["PLAIN", "LOGIN", "XOAUTH2"],
    ...options,
    cert,
    key,
    disableReverseLookup: true,
    onAuth({ method, username = "", password, accessToken }, _, done) {
      logins.push(username);
      if (method === "XOAUTH2")
        done(null, takesToken?.(accessToken) ? { user: username } : { data: { status: "401" } });
      else if (password === MAIL_LOGIN.password) done(null, { user: username });
      else done(reply(535, `${password} is wrong`));
    },
    onRcptTo: ({ address }, { envelope }, done) =>
      done(reply(refuse?.(address, envelope.rcptTo.length), "not for them")),
    async onData(stream, { envelope, secure, remotePort, hostNameAppearsAs: ehlo }, done) {
      const { address: from = "", args } = envelope.mailFrom || {};
      const to = envelope.rcptTo.map(({ address }) => address);
      const mail = { from, to, secure, ehlo, parameters: { ...args }, raw: await buffer(stream) };
      const ending = afterData?.(mail);
      if (typeof ending !== "number") received.push(mail);
      if (ending === "drop") sockets.find((socket) => socket.remotePort === remotePort)?.destroy();
      else if (ending !== "silence") done(reply(ending, "not this mail"));
    },
  }).on("error", () => {});
  smtp.server.on("connection", (socket) => sockets.push(socket));
  await once(smtp.listen(0, "127.0.0.1"), "listening");
  atEnd(() => {
    smtp.server.close();
    for (const socket of sockets) socket.destroy();
  });
  const { port } = smtp.server.address() as AddressInfo;
  const url = `${options.secure ? "smtps" : "smtp"}://127.0.0.1:${port}`;
  const connection = { url, private: LOOPBACK, tls: { ca }, auth: MAIL_LOGIN, from: "Ops <ops@example.com>" };
  return { port, received, logins, sockets, connection };
}
