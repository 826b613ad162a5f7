/** Node's http2 can crash or hang when a peer resets at the wrong moment. Here callers and upstreams do so at random. */
import { once } from "node:events";
import net from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import tls from "node:tls";
import fc from "fast-check";
import { expect, onTestFailed, test } from "vitest";
import { sharedCertificate } from "../testkit/certificates.ts";
import { writeFiles } from "../testkit/exec.ts";
import { metricAt } from "../testkit/fleet.ts";
import { BEARER, KEY } from "../testkit/gateway.ts";
import { END_STREAM, FRAME, frame, headersFrame, onFrames, PREFACE } from "../testkit/http2.ts";
import { many } from "../testkit/limits.ts";
import { gatewayPidOf, startPcx, TOKEN } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { listenOnLoopback } from "../testkit/upstream.ts";
import { framed } from "./masking/grpc-messages.ts";

/** Scripts that run at once, each with a connection and an upstream of its own. */
const LANES = 20;
const ROUNDS = 5;
const ACK = 1;
const certificate = sharedCertificate(["127.0.0.1"]);

const uint32 = (...numbers) => Buffer.from(Uint32Array.from(numbers).buffer).swap32();
const pick = (choices, roll) => choices[roll % choices.length];
const GRPC = ["content-type", "application/grpc"];
const CODES = [0, 0, 2, 7, 8, 8, 11, 13];
const BODIES = [framed(Buffer.from(KEY), false), framed(Buffer.from("x"), true), Buffer.alloc(0), Buffer.alloc(16_000)];

function requestFields(lane, roll) {
  const more = [[], [GRPC], [GRPC, ["grpc-timeout", "3m"]], [["content-length", "5"]], [["expect", "100-continue"]]];
  return [
    [":method", pick(["POST", "POST", "GET"], roll)],
    [":scheme", "http"],
    [":authority", "pcx"],
    [":path", pick([...many(6, () => `/c/lane-${lane}/`), "/c/none/"], roll)],
    ["authorization", `Bearer ${TOKEN}`],
    ...pick(more, roll),
  ];
}

function replyFields(roll) {
  const more = [
    [],
    [GRPC],
    [GRPC, ["grpc-encoding", "gzip"]],
    [["content-length", "5"]],
    [["content-encoding", "gzip"]],
  ];
  return [[":status", pick(["200", "200", "200", "103", "204", "401", "700"], roll)], ...pick(more, roll)];
}

/** What either end may send. `id` is one of its streams, open or not. */
const FRAMES = {
  head: ({ id, roll, flags, peer }) =>
    peer.lane === undefined
      ? headersFrame(id, replyFields(roll), flags)
      : headersFrame(peer.newStream(), requestFields(peer.lane, roll), flags),
  data: ({ id, roll, flags }) => frame(FRAME.data, flags, id, pick(BODIES, roll)),
  trailers: ({ id, roll }) => headersFrame(id, [["grpc-status", pick(["0", "14", "16"], roll)]]),
  reset: ({ id, roll }) => frame(FRAME.reset, 0, id, uint32(pick(CODES, roll))),
  goAway: ({ id, roll }) => frame(FRAME.goAway, 0, 0, uint32(pick([0, id, 2 ** 31 - 1], roll), pick(CODES, roll))),
  window: ({ id, roll }) =>
    frame(FRAME.windowUpdate, 0, pick([0, id], roll), uint32(pick([1, 1e5, 2 ** 31 - 1], roll))),
  // The number of streams, or their window.
  settings: ({ roll }) =>
    frame(FRAME.settings, 0, 0, Buffer.from([0, pick([3, 4], roll), ...uint32(pick([0, 1, 65_535], roll))])),
  odd: ({ id, roll }) => frame(roll % 11, roll >> 4, id, Buffer.alloc(roll % 9, roll)),
};
const HANG_UPS = {
  end: ({ socket }) => socket.end(),
  close: ({ socket }) => socket.destroy(),
  abort: ({ tcp }) => tcp.resetAndDestroy(),
};
const WEIGHTS = { head: 16, data: 10, trailers: 3, reset: 6, goAway: 1, window: 1, settings: 1, odd: 1, hangUp: 1 };

const step = fc.record({
  side: fc.constantFrom("caller", "upstream"),
  kind: fc.constantFrom(...Object.entries(WEIGHTS).flatMap(([kind, weight]) => many(weight, () => kind))),
  streamsBack: fc.nat(2),
  roll: fc.nat(9999),
  flags: fc.constantFrom(0, 0, END_STREAM),
  // A held frame leaves in one write with the next, so that the gateway reads both before it acts on either.
  pace: fc.constantFrom("hold", "hold", "send", "wait"),
});
const script = fc.record({
  steps: fc.array(step, { minLength: 10, maxLength: 40, size: "max" }),
  leaver: fc.constantFrom("caller", "upstream"),
  how: fc.constantFrom("close", "abort"),
});

/** One end of a socket of the gateway's. A caller has a `lane`. */
class FramePeer {
  ids = [];
  held = [];
  #onPong = () => {};

  constructor(tcp, socket, lane?) {
    Object.assign(this, { tcp, socket, lane });
    for (const each of [tcp, socket]) each.setNoDelay().on("error", () => {});
    socket.on("close", () => this.#onPong()).on("end", () => this.#onPong());
    if (lane !== undefined) socket.write(PREFACE);
    socket.write(frame(FRAME.settings, 0, 0));
    onFrames(socket, (received) => this.#onFrame(received), lane === undefined ? PREFACE.length : 0);
  }

  get isOpen() {
    return this.socket.writable && this.socket.readable;
  }

  newStream() {
    this.ids.push(2 * this.ids.length + 1);
    return this.ids.at(-1);
  }

  send(...frames) {
    if (this.isOpen) this.socket.write(Buffer.concat([...this.held.splice(0), ...frames]));
  }

  /** Until the gateway has read all that was sent. One that is in the middle of a broken frame never answers. */
  async roundTrip() {
    if (!this.isOpen) return;
    this.send(frame(FRAME.ping, 0, 0, Buffer.alloc(8)));
    await new Promise((resolve) => {
      this.#onPong = resolve;
      setTimeout(resolve, 50);
    });
  }

  hangUp(how) {
    if (!this.socket.destroyed && !this.socket.writableEnded) HANG_UPS[how](this);
    else if (how !== "end") this.socket.destroy();
  }

  #onFrame({ type, flags, id }) {
    if (type === FRAME.ping) this.#onPong();
    if (type === FRAME.settings && flags !== ACK && this.isOpen) this.socket.write(frame(FRAME.settings, ACK, 0));
    if (type === FRAME.headers && id > (this.ids.at(-1) ?? 0)) this.ids.push(id);
  }
}

async function startLane(index, secureContext) {
  const peers = { caller: [], upstream: [] };
  const server = net.createServer({ allowHalfOpen: true }, (tcp) => {
    if (lane.isDown) return tcp.destroy();
    const options = { isServer: true, secureContext, ALPNProtocols: ["h2"] };
    peers.upstream.push(new FramePeer(tcp, secureContext ? new tls.TLSSocket(tcp, options) : tcp));
  });
  const lane = { index, peers, isDown: false, ...(await listenOnLoopback(server, secureContext ? "https" : "http")) };
  return lane;
}

async function dial(gateway, lane) {
  const { port, protocol } = new URL(gateway);
  const tcp = net.connect({ host: "127.0.0.1", port: Number(port), allowHalfOpen: true });
  await once(tcp, "connect");
  const options = { socket: tcp, host: "127.0.0.1", ca: certificate.ca, ALPNProtocols: ["h2"] };
  const socket = protocol === "https:" ? tls.connect(options) : tcp;
  if (socket !== tcp) await once(socket, "secureConnect");
  // That event comes from inside OpenSSL, and Node crashes if the TCP socket and then the TLS one are destroyed there.
  await nextTurn();
  lane.peers.caller.push(new FramePeer(tcp, socket, lane.index));
}

async function play(gateway, lane, { steps, leaver, how }) {
  const { peers } = lane;
  lane.isDown = false;
  for (const { side, kind, streamsBack, roll, flags, pace } of steps) {
    if (!peers.caller.at(-1)?.isOpen) await dial(gateway, lane);
    const caller = peers.caller.at(-1);
    // Most frames mean something only on a stream that has reached both ends.
    const hasStream = () => peers[side].at(-1)?.isOpen && peers[side].at(-1).ids.length > 0;
    if (!hasStream()) caller.send(FRAMES.head({ peer: caller, roll, flags }));
    for (let tries = 0; tries < 10 && !hasStream(); tries++) await caller.roundTrip();
    if (!hasStream()) continue;

    const peer = peers[side].at(-1);
    const id = peer.ids.at(-1 - (streamsBack % peer.ids.length));
    if (kind !== "hangUp") peer.held.push(FRAMES[kind]({ peer, id, roll, flags }));
    if (kind === "hangUp" || pace !== "hold") peer.send();
    if (kind === "hangUp") peer.hangUp(pick(Object.keys(HANG_UPS), roll));
    else if (pace === "wait") await peer.roundTrip();
  }
  for (const peer of [...peers.caller, ...peers.upstream]) peer.send();
  lane.isDown = leaver === "upstream";
  for (const peer of peers[leaver]) peer.hangUp(how);
}

test.for(["plain", "TLS"])(
  "over %s sockets, no frames or resets stop the gateway or leave anything open",
  async (kind) => {
    const secureContext =
      kind === "TLS" ? tls.createSecureContext({ cert: certificate.cert, key: certificate.key }) : undefined;
    const lanes = await Promise.all(many(LANES, (index) => startLane(index, secureContext)));
    const folder = scratchFolder();
    writeFiles(folder, { cert: certificate.cert, key: certificate.key });
    const terms = { http2: true, auth: BEARER, tls: secureContext && { ca: certificate.ca } };
    const connections = Object.fromEntries(
      lanes.map((lane) => [`lane-${lane.index}`, { ...lane.connection, ...terms }]),
    );
    const pcx = await startPcx(
      { connections, tls: secureContext && { gateway: { cert: "cert", key: "key" } } },
      { folder },
    );
    const pid = gatewayPidOf(pcx);
    onTestFailed(() => console.error(pcx.stderr()));
    const gauge = (name) => () => metricAt(pcx.metrics, `pcx_gateway_${name}`);

    const round = fc.asyncProperty(fc.array(script, { minLength: LANES, maxLength: LANES }), async (scripts) => {
      await Promise.all(lanes.map((lane, at) => play(pcx.gateway, lane, scripts[at])));
      // One end of each lane is still there, so the gateway must notice by itself that the other has gone.
      await expect.poll(gauge("open_requests")).toBe(0);
      expect(gatewayPidOf(pcx)).toBe(pid);
      for (const { peers } of lanes)
        for (const peer of [...peers.caller.splice(0), ...peers.upstream.splice(0)]) peer.hangUp("close");
    });
    // Timing decides as much as the frames do, so a smaller script would prove little.
    await fc.assert(round, { numRuns: ROUNDS, endOnFailure: true, unbiased: true });

    for (const { sockets } of lanes) for (const socket of sockets) socket.destroy();
    await expect.poll(gauge("open_sockets")).toBe(0);
    expect([await gauge("open_requests")(), await gauge("held_body_bytes")(), gatewayPidOf(pcx)]).toEqual([0, 0, pid]);
    const records = await pcx.records();
    expect(records.filter(({ code }) => code === "internal")).toEqual([]);
    expect(pcx.stderr()).not.toMatch(/"level":"?(error|fatal|[56]0)|Warning/);
    // The scripts got as far as whole replies, and as far as failed ones.
    expect(records.some(({ code, status }) => !code && status === 200)).toBe(true);
    expect(records.some(({ code }) => code === "upstream_failed")).toBe(true);
  },
);
