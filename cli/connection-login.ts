import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";
import type { Client, Connection } from "../client/index.ts";
import { messageOf, PcxError } from "../proto/failure.ts";
import type { Output } from "./output.ts";

const LOOPBACK_HOSTS = ["127.0.0.1", "localhost", "[::1]"];

/** Takes the browser's return on this machine, or pasted if the browser is on another. */
export async function logIn(client: Client, name: string, redirectUri: string, output: Output): Promise<Connection> {
  const redirect = URL.parse(redirectUri);
  if (!redirect) throw new PcxError("invalid", `--redirect-uri ${redirectUri} is not a URL`);
  const server = createServer();
  const pasted = createInterface({ input: process.stdin });
  let timer: NodeJS.Timeout | undefined;
  try {
    const isHere = redirect.protocol === "http:" && LOOPBACK_HOSTS.includes(redirect.hostname);
    const port = isHere && (await listen(server, redirect));
    const begun = await client.connections.beginLogin(name, {
      redirectUri: redirect.port === "0" ? redirectUri.replace(":0", `:${port}`) : redirectUri,
    });
    const state = new URL(begun.url).searchParams.get("state");
    const isAnswer = (url: URL | null): url is URL => url?.searchParams.get("state") === state;
    output.note(`Open this address to log in to ${name}:`);
    output.note(begun.url);
    output.note("If the browser ends on a page that does not load, paste that page's address here.");

    return await new Promise((resolve, reject) => {
      let finishing: Promise<Connection> | undefined;
      const finish = ({ href }: URL): Promise<Connection> => (finishing ??= client.connections.finishLogin(name, href));
      server.on("request", async (request, response) => {
        const url = URL.parse(request.url ?? "", redirect.href);
        response.setHeader("content-type", "text/plain; charset=utf-8");
        if (!isAnswer(url)) return response.writeHead(404).end("This is not the login that pcx is waiting for.\n");
        // Also if the browser leaves before its page is written.
        response.once("close", () => resolve(finish(url)));
        const outcome = await finish(url).then(() => `Connection ${name} is logged in. Close this page.`, messageOf);
        return response.end(`${outcome}\n`);
      });
      pasted.on("line", (line) => {
        const url = URL.parse(line.trim());
        if (isAnswer(url)) resolve(finish(url));
        else if (line.trim()) output.note("That is not where this login ended. Paste the whole address.");
      });
      const expired = new PcxError("timeout", "the login has expired; run the command again");
      timer = setTimeout(reject, Date.parse(begun.expiresAt) - Date.now(), expired);
    });
  } finally {
    clearTimeout(timer);
    pasted.close();
    server.close().closeAllConnections();
  }
}

async function listen(server: Server, { hostname, port, host }: URL): Promise<number> {
  await once(server.listen(Number(port || 80), hostname.replace(/[[\]]/g, "")), "listening").catch((error: unknown) => {
    throw new PcxError("unavailable", `cannot listen on ${host} (${messageOf(error)}); name another --redirect-uri`);
  });
  return (server.address() as AddressInfo).port;
}
