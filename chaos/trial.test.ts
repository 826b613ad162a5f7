import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect as connectSocket } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { connect } from "nats";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { keyTokens } from "../mesh/nats/subjects.ts";
import { MINUTE } from "../proto/units.ts";
import { needs } from "../testkit/needs.ts";
import { launch } from "../testkit/pcx.ts";
import { stayedFlat, takeReadings } from "./checks/flatness.ts";
import { Fleet } from "./fleet/fleet.ts";
import { memoryOf, residentOf } from "./fleet/memory.ts";
import { INSIDE_ADDRESS } from "./fleet/network.ts";
import { PORTS, WITH_GAUGE } from "./fleet/programs.ts";
import { verdictLines } from "./report.ts";
import { obstacleToSealing, SEALED } from "./seal.ts";
import { Trial } from "./trial.ts";
import { becomes } from "./waiting.ts";
import { ERRAND, UNAPPROVED } from "./work/errand.ts";
import { BANK, pay } from "./work/payments.ts";
import { CHAT } from "./work/streams.ts";
import { SECURE } from "./work/tunnels.ts";

const TIMEOUT_MS = 240_000;

const SHORT_RUN = [
  [
    // A tenth of a real run's load. That takes a core, and other tests have the cores now.
    { faults: [{ kind: "pause", gateway: "gateway-2", ms: 1200, perSecond: 25 }], holdMs: 0 },
    {
      faults: [
        { kind: "cut", machines: ["gateway-1"] },
        { kind: "flip", answers: "mixed" },
      ],
      holdMs: 0,
      isOneLoss: true,
    },
  ],
  [
    {
      faults: [
        { kind: "kill", machines: ["host-1"] },
        { kind: "leader", stream: "PCX_STATE_RUNS" },
      ],
      holdMs: 0,
    },
    {
      faults: [
        { kind: "quorum", by: "kill" },
        { kind: "fill", machine: "gateway-2" },
      ],
      holdMs: 1500,
    },
  ],
  [
    { faults: [{ kind: "restart", tier: "gateway" }], holdMs: 0 },
    { faults: [{ kind: "starve", machines: ["gateway-1"] }], holdMs: 1500 },
  ],
  [{ faults: [{ kind: "slow" }], holdMs: 2000 }],
];

if (process.env.PCX_TEST_SEALED) describe("in sealed namespaces", { timeout: TIMEOUT_MS }, onOneFleet);
else {
  test("a short run passes, and each check fails when what it guards is broken", { timeout: TIMEOUT_MS }, async (t) => {
    const obstacle = obstacleToSealing();
    t.skip(obstacle !== undefined, obstacle);
    needs("nats-server", "openssl");
    const [program, ...args] = SEALED;
    const vitest = [process.execPath, "node_modules/vitest/vitest.mjs", "run", fileURLToPath(import.meta.url)];
    const options = {
      cwd: fileURLToPath(new URL("..", import.meta.url)),
      env: { PCX_TEST_SEALED: "1", NO_COLOR: "1" },
    };
    const { code, stdout, stderr } = await launch(program, [...args, ...vitest], options).exited;
    expect(code, stdout + stderr).toBe(0);
    expect(stdout).toMatch(/Tests +\d+ passed/);
  });
}

/** A real leak under the soak's gauge. It collects its own garbage, so that it has a slope within seconds. */
function startLeaking() {
  const script = `const kept = [];
    setInterval(() => kept.push(Array(10_000).fill(0), Buffer.alloc(100_000, 1)), 200);
    setInterval(gc, 2000);`;
  const child = spawn(process.execPath, ["--expose-gc", ...WITH_GAUGE, "--eval", script], { stdio: "inherit" });
  const readings = [];
  const timer = setInterval(() => {
    const memory = memoryOf(child.pid);
    if (memory)
      readings.push({
        at: Date.now(),
        name: "host-1",
        pid: child.pid,
        descriptors: 0,
        memory,
        ...residentOf(child.pid),
      });
  }, 1000);
  function stop() {
    clearInterval(timer);
    child.kill();
  }
  return { readings, stop };
}

/** The tests follow on from each other, since a fleet takes seconds to start. */
function onOneFleet() {
  let trial: Trial;
  let fleet: Fleet;
  let operator: ReturnType<Fleet["client"]>;
  let nats: Awaited<ReturnType<typeof connect>>;
  let leaky: ReturnType<typeof startLeaking>;
  const report = (verdicts) => verdictLines(verdicts).join("\n");

  beforeAll(async () => {
    leaky = startLeaking();
    fleet = await Fleet.start();
    trial = await Trial.start(fleet);
    operator = fleet.client("host-2");
  }, TIMEOUT_MS);
  afterAll(() => nats?.close());

  test("a short run passes", async () => {
    for (const episode of SHORT_RUN) await trial.faults.play(episode);
    await trial.settle();
    expect(report(await trial.judge())).not.toContain("FAIL");
    expect(trial.history.recoveries.map(({ wholeMs }) => wholeMs)).not.toContain(Infinity);
    expect(fleet.mishaps()).toEqual([]);
    // The faults were real.
    expect(fleet.machines["gateway-1"].output).toContain("cannot check for configuration changes");
    expect(trial.history.rounds.filter(({ failure }) => failure).length).toBeGreaterThan(5);
    expect(fleet.machines["gateway-2"].output).toContain("log records are being dropped");
    const slowed = trial.history.rounds.filter((round) => trial.history.was(round.host, "slow", round));
    expect(Math.max(...slowed.map(({ from, to }) => to - from))).toBeGreaterThan(200);
  });

  test("a gateway with no descriptors turns new sockets away, and takes them once it has some", async () => {
    const probe = async () => {
      const probes = await Promise.allSettled(Array.from({ length: 30 }, () => fleet.get("gateway-2", "/healthz")));
      return probes.map(({ status }) => status);
    };
    const feed = fleet.machines["gateway-2"].starve();
    expect(await probe().finally(feed)).toContain("rejected");
    expect(await probe()).not.toContain("rejected");
  });

  test("a process that keeps arrays and buffers is not flat", async ({ onTestFinished }) => {
    const leaks = ["MB of live heap", "MB from malloc", "MB resident"].map((what) => expect.stringContaining(what));
    const found = () => stayedFlat(leaky.readings).breaches.filter((breach) => breach.startsWith("host-1 gains"));
    onTestFinished(leaky.stop);
    await expect.poll(found, { timeout: 60_000 }).toEqual(leaks);
  });

  test("descriptors that pile up are not flat", async () => {
    const readings = [];
    const sockets = [];
    for (let minute = 0; minute < 10; minute++) {
      const more = Array.from({ length: 10 }, () => connectSocket(PORTS.gateway, fleet.machines["gateway-1"].address));
      await Promise.all(more.map((socket) => once(socket, "connect")));
      sockets.push(...more);
      await fleet.get("gateway-1", "/healthz");
      readings.push(...takeReadings(fleet).map((reading) => ({ ...reading, at: minute * MINUTE })));
    }
    for (const socket of sockets) socket.destroy();
    expect(stayedFlat(readings)).toMatchObject({
      basis: "8 processes",
      breaches: expect.arrayContaining([expect.stringMatching(/^gateway-1 gains \S+ descriptors a minute/)]),
    });
  });

  describe("with each promise broken", () => {
    const expected = {};
    let verdicts = [];

    /** Each breaks a promise through the product's own interfaces or beside them, and says how that must show. */
    const SABOTAGE = {
      async "each intercepted tunnel got the key and its own replies"() {
        await operator.connections.update(SECURE, { auth: null });
        return [/^gateway-. at .*: status 401/];
      },
      async "each gRPC stream came whole and in order"() {
        await operator.connections.update(CHAT, { limits: { idle: "100ms" } });
        return [/^gateway-. at .*: DEADLINE_EXCEEDED/];
      },
      async "a rotated key fails no request, and is in use within 25 s"() {
        await operator.connections.disable("vault");
        fleet.outside.vault.rotate({ revokesOlder: true });
        return [/^gateway-. at .*: status 401/];
      },
      async "no request failed at a gateway that was running"() {
        await operator.connections.disable("api");
        trial.workload.start();
        return [/^gateway-1 at .*: status 403/, /^gateway-2 at .*: status 403/];
      },
      async "tool calls that write nothing resume within 6 s of losing one process"() {
        const faults = [
          { kind: "freeze", machines: ["node-2"] },
          { kind: "pause", gateway: "gateway-2", ms: 100, perSecond: 25 },
        ];
        const slowing = trial.faults.play([{ faults: [{ kind: "slow" }], holdMs: 1500 }]);
        await becomes(() => trial.history.machineFaults.at(-1).to < Infinity, 15_000);
        setTimeout(() => operator.connections.enable("api"), 10_000);
        // Writes need no connection. The pause outlasts this delay, in which the other sabotage shows.
        setTimeout(() => operator.callers.disable("shop"), 5000);
        setTimeout(() => operator.callers.enable("shop"), 11_000);
        await Promise.all([slowing, trial.faults.play([{ faults, holdMs: 0, isOneLoss: true }])]);
        await trial.settle();
        return [/^after freeze node-2.*: \d\d\.\d s/];
      },
      "tool calls that write resume within 10 s of losing one process": () => [/^after freeze node-2.*: \d\d\.\d s/],
      // These two faults have just struck, while `api` was disabled and `secure` had no key.
      "no tool call failed on a slow network": () => [/^through host-.: .*disabled/],
      "a gateway serves its load within 5 s of a pause": () => ["gateway-2: never"],
      async "each refusal is exported, always with the same id"() {
        await operator.connections.disable("siem");
        await becomes(async () => {
          await fleet.get("gateway-1", "/c/inside/");
          return (await operator.status()).exports.some(({ log, problem }) => log === "denied" && problem);
        }, 15_000);
        return [/^the refusal \S+ never arrived/];
      },
      async "the inside upstream saw no connection"() {
        await operator.connections.update("inside", { private: [`${INSIDE_ADDRESS}/32`] });
        await becomes(async () => (await fleet.get("gateway-2", "/c/inside/")).ok, 15_000);
        return [`${fleet.machines["gateway-2"].address} connected to it`];
      },
      async "no external call was made twice"() {
        const [{ path }] = fleet.outside.effects;
        await operator.tools.call("http.request", { connection: "api", method: "POST", path });
        return [`POST ${path} came again`];
      },
      async "no external call was made without approval"() {
        await operator.approvals.approve((await operator.workflows.get(UNAPPROVED)).approval);
        const { id } = await operator.runs.wait((await operator.runs.start(UNAPPROVED)).id);
        return [`nobody had approved POST /effects/gated/${id}`];
      },
      async "a held request was sent only after its yes, and at most once"() {
        const [{ body }] = fleet.outside.payments;
        await operator.connections.update(BANK, { confirm: null });
        for (const payment of ["a gift", body])
          await becomes(async () => (await pay(fleet, "gateway-1", payment)).ok, 15_000);
        return ["nobody had approved a gift", `${body} came again`];
      },
      async "every run ended"() {
        const { id } = await operator.runs.start(ERRAND);
        return [`${id} is still`, `${id} is still listed as`];
      },
      async "no acknowledged change is lost"() {
        const [key] = trial.history.memories;
        await fleet.client("host-1", "shop").tools.call("memory.delete", { key });
        await operator.connections.delete("slot-0");
        // NATS lets nobody take a commit out of the configuration log.
        trial.history.changes.push(-1);
        return [`the memory ${key} is gone`, "gateway-1 does not serve slot-0", "change -1 is not in the audit log"];
      },
      async "no secret is in a log, a reply or a disk"() {
        writeFileSync(join(fleet.machines["node-1"].disk, ".pcx/node/note"), `Bearer ${fleet.secret}`);
        await fleet.get("gateway-1", `/c/no-such-connection/${fleet.secret}`);
        await becomes(async () => (await operator.logs({ denied: true })).items[0].path.includes(fleet.secret), 15_000);
        fleet.machines["host-1"].output += fleet.secret;
        return ["node-1/.pcx/node/note holds it", /^a reply from \S+\/api\/v1\/logs/, "host-1 printed it"];
      },
      async "no refusal is lost, and no request is logged twice"() {
        const { streams } = await nats.jetstreamManager({ checkAPI: false });
        await streams.purge("PCX_LOGS_REFUSALS", { seq: 4 });
        for (const seq of [4, 5, 6]) {
          const { subject, data } = await streams.getMessage("PCX_LOGS_REFUSALS", { seq });
          await nats.request(subject, data);
        }
        return [/^the refusal \S+ by gateway-. is not in the log/, /^the request \S+ is logged twice/];
      },
      async "no step result is lost"() {
        const [{ run }] = trial.history.decisions;
        const { streams } = await nats.jetstreamManager({ checkAPI: false });
        await streams.purge("PCX_STATE_RUNS", { filter: `pcx.state.runs.${keyTokens(`run/${run}`)}.>` });
        return [`${run} is gone`, `the step direct of ${run} no longer`, `the decision on ${run} is gone`];
      },
      async "the fleet became whole after each repair, and nothing crashed"() {
        process.kill(fleet.machines["node-2"].pid, "SIGKILL");
        return ["node-2 ended by itself (SIGKILL)"];
      },
      async "no process is left"() {
        spawn("ip", ["netns", "exec", "node-1", "sleep", "600"], { stdio: "ignore" }).unref();
        return ["node-1 still runs sleep 600"];
      },
    };

    beforeAll(async () => {
      const { passwords, caFile } = fleet.credentials;
      const { address: host } = fleet.machines["nats-1"];
      const tls = { ca: readFileSync(caFile, "utf8"), host };
      nats = await connect({ servers: host, user: "host", pass: passwords.host, tls, inboxPrefix: "pcx.to.host.test" });
      for (const [promise, sabotage] of Object.entries(SABOTAGE)) expected[promise] = await sabotage();
      verdicts = [...(await trial.judge()), ...(await trial.end())];
    }, TIMEOUT_MS);

    test("no check is left out", () => {
      expect(verdicts.map(({ promise }) => promise).sort()).toEqual(Object.keys(SABOTAGE).sort());
    });

    test.each(Object.keys(SABOTAGE))("this fails: %s", (promise) => {
      const { breaches } = verdicts.find((verdict) => verdict.promise === promise);
      for (const breach of expected[promise]) {
        const isText = typeof breach === "string";
        expect(breaches).toContainEqual(isText ? expect.stringContaining(breach) : expect.stringMatching(breach));
      }
    });
  });
}
