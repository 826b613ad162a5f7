/** A program: the least that a proxy made of Node's HTTP server and undici can do. It adds the key, and checks nothing. */
import { readFileSync } from "node:fs";
import { createServer, type ServerResponse } from "node:http";
import { Client, type Dispatcher } from "undici";

const [port, upstream = "", key, caFile = ""] = process.argv.slice(2);
const options = { connect: { ca: readFileSync(caFile) }, headersTimeout: 0, bodyTimeout: 0, keepAliveTimeout: 60_000 };
const headers = ["Authorization", `Bearer ${key}`];
const idle: Client[] = [];
const ended: ServerResponse[] = [];

/** As in pcx, a turn's replies are sent together. */
function endAll(): void {
  for (const response of ended.splice(0)) response.end();
}

class Relay implements Dispatcher.DispatchHandler {
  readonly #client: Client;
  readonly #response: ServerResponse;
  #resume!: () => void;

  constructor(client: Client, response: ServerResponse) {
    this.#client = client;
    this.#response = response;
  }

  onConnect(abort: () => void): void {
    this.#response.on("close", () => this.#response.writableEnded || abort());
  }

  onHeaders(status: number, fields: Buffer[], resume: () => void): boolean {
    this.#resume = resume;
    this.#response.writeHead(
      status,
      fields.map((field) => field.toString("latin1")),
    );
    this.#response.cork();
    return true;
  }

  onData(chunk: Buffer): boolean {
    if (this.#response.write(chunk)) return true;
    this.#response.once("drain", this.#resume).uncork();
    return false;
  }

  onComplete(): void {
    idle.push(this.#client);
    if (ended.push(this.#response) === 1) setImmediate(endAll);
  }

  onError(): void {
    this.#response.destroy();
  }
}

createServer({ keepAliveTimeout: 0, requestTimeout: 0 }, ({ method = "GET", url: path = "/" }, response) => {
  const client = idle.pop() ?? new Client(upstream, options);
  client.dispatch({ method, path, headers }, new Relay(client, response));
}).listen(Number(port), "127.0.0.1");
