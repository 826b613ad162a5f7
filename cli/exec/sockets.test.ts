// Before Linux 7.1, pcx judges Unix sockets itself. A filter that takes Landlock away brings that about on any kernel.
import { once } from "node:events";
import { realpathSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, test } from "vitest";
import { MAX_SOCKET_FILES } from "../../node-agent/exec/plan.ts";
import { ALLOW, compileFilter, failWith } from "../../node-agent/sandbox/linux/bpf.ts";
import { shellOf, USERS } from "../../testkit/exec.ts";
import { atEnd } from "../../testkit/lifetime.ts";
import { needs } from "../../testkit/needs.ts";
import { ANY_PORTS, whenReady, writeConfig } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";

const [LANDLOCK_CREATE_RULESET, ENOSYS, PRCTL] = [444, 38, process.arch === "x64" ? 157 : 167];
const rule = { call: [LANDLOCK_CREATE_RULESET, LANDLOCK_CREATE_RULESET], when: [], verdict: failWith(ENOSYS) } as const;
const WITHOUT_LANDLOCK = `
  $filter = pack("H*", "${compileFilter([rule], ALLOW).toString("hex")}");
  $program = pack("Qp", length($filter) / 8, $filter);
  syscall(${PRCTL}, 38, 1, 0, 0, 0) == 0 && syscall(${PRCTL}, 22, 2, $program) == 0 or die $!;
  exec @ARGV`;

const PROGRAM = String.raw`
  use Fcntl;
  use Socket;
  $| = 1;
  sub report { print "$_[0]: ", $_[1] ? "ok" : (sort grep { $!{$_} } keys %!)[0], "\n" }
  sub stream { socket(my $socket, $_[0], SOCK_STREAM, 0) or die $!; $socket }
  sub dial { connect(stream(AF_UNIX), pack_sockaddr_un($_[0])) }
  sub serve { my $socket = stream(AF_UNIX); bind($socket, pack_sockaddr_un($_[0])) && listen($socket, $_[1] // 9) && $socket }

  serve("reused"); unlink "reused";
  print "started\n";
  select(undef, undef, undef, 0.02) until -e "go";
  report "its output still blocks", !grep { fcntl($_, F_GETFL, 0) & O_NONBLOCK } STDOUT, STDERR;
  report "late", dial("late");
  symlink "late", "link";
  report "late, by a link", dial("link");
  report "late, where its own was", dial("reused");
  report "granted", dial("granted");
  report "missing", dial("missing");

  mkdir "below"; chdir "below";
  @own = (serve("own"), serve("/tmp/own"), serve("\0own"));
  report "own", dial("own") && dial("/proc/self/cwd/own") && dial("/tmp/own") && dial("\0own");
  $tcp = stream(AF_INET); bind($tcp, pack_sockaddr_in(0, INADDR_LOOPBACK)); listen($tcp, 9);
  $port = getsockname($tcp);
  report "TCP", connect(stream(AF_INET), $port);
  close $tcp;
  report "closed TCP", connect(stream(AF_INET), $port);

  $full = serve("full", 0); dial("full");
  exit !dial("full") unless $child = fork;
  select(undef, undef, undef, 0.02) until do { open my $call, "/proc/$child/syscall"; <$call> =~ /^(42|203) / };
  report "beside a full backlog", dial("own");
  accept(my $first, $full); wait;
  report "once there is room", $? == 0;

  report "datagrams", socket(my $datagrams, AF_UNIX, SOCK_DGRAM, 0);
  socketpair($one, $other, AF_UNIX, SOCK_DGRAM, 0);
  send($one, $_, 0, pack_sockaddr_un("../late")) for "first", "second";
  recv($other, $message, 99, 0);
  report "a pair sends only to itself", $message eq "first";

  $count = 0; $count++ while serve("/tmp/$count");
  report "socket " . ($count + 5), 0;
  unlink "/tmp/0";
  report "after one is removed", serve("/tmp/next");`;

test.for(USERS)("with no Landlock, %s reaches its own Unix sockets and those granted, and no other", async (user) => {
  const shell = shellOf(user);
  needs("perl");
  const [home, cwd] = [scratchFolder(), realpathSync(scratchFolder())];
  const reached: string[] = [];
  async function listenAt(name: string): Promise<void> {
    const server = createServer((socket) => reached.push(name) && socket.destroy());
    await once(server.listen({ path: join(cwd, name), writableAll: true }), "listening");
    atEnd(() => server.close());
  }
  writeConfig(home, { ...ANY_PORTS, callers: { coder: {} } });
  shell.own(home, cwd);
  const env = { HOME: home, XDG_STATE_HOME: "" };
  await whenReady(shell.launch([...shell.pcx, "up", "--json"], { cwd: home, env }));
  await listenAt("granted");

  const exec = [...shell.pcx, "exec", "--data", join(home, ".pcx"), "--caller", "coder", "--write", "granted", "--"];
  const running = shell.launch(["perl", "-e", WITHOUT_LANDLOCK, ...exec, "perl", "-e", PROGRAM], { cwd, env });
  await Promise.race([once(running.child.stdout, "data"), running.exited]);
  await Promise.all(["late", "reused"].map(listenAt));
  writeFileSync(join(cwd, "go"), "");

  const { stdout, stderr } = await running.exited;
  expect(stdout.trim().split("\n"), stderr).toEqual([
    "started",
    "its output still blocks: ok",
    "late: EACCES",
    "late, by a link: EACCES",
    "late, where its own was: EACCES",
    "granted: ok",
    "missing: ENOENT",
    "own: ok",
    "TCP: ok",
    "closed TCP: ECONNREFUSED",
    "beside a full backlog: ok",
    "once there is room: ok",
    "datagrams: EACCES",
    "a pair sends only to itself: ok",
    `socket ${MAX_SOCKET_FILES + 1}: ENOBUFS`,
    "after one is removed: ok",
  ]);
  expect(reached).toEqual(["granted"]);
});
