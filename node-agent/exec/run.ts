import type { Exit, Plan } from "./plan.ts";
import { type Hooks, type Running, startSandbox } from "./sandbox.ts";
import { Stdio } from "./stdio.ts";
import type { Tripwire } from "./tripwire.ts";

/** A terminal sends the first few to a whole job, and `kill` sends the others to one process. */
const PASSED_ON = {
  SIGINT: "group",
  SIGQUIT: "group",
  SIGHUP: "group",
  SIGTERM: "program",
  SIGUSR1: "program",
  SIGUSR2: "program",
} as const;

/** Runs the program as if it were this process: with its streams, its terminal and its signals. */
export async function runInForeground(
  plan: Omit<Plan, "terminal">,
  tripwire: Tripwire,
  onConnection: Hooks["onConnection"],
): Promise<Exit> {
  let running: Running | undefined;
  tripwire.watch(() => running?.signal("SIGKILL", "all"));
  const stdio = new Stdio();
  const { terminal } = stdio;

  /** Stops this job, and goes on when its shell says so. The program must not run meanwhile, with no tripwire. */
  function suspend(target: number): void {
    running?.signal("SIGSTOP", "all");
    terminal?.detach();
    process.off("SIGTSTP", onStopSignal).kill(target, "SIGTSTP");
    process.on("SIGTSTP", onStopSignal);
    terminal?.attach();
    running?.signal(tripwire.isBreached ? "SIGKILL" : "SIGCONT", "all");
  }
  const onStopSignal = (): void => suspend(process.pid);
  const listeners = Object.entries({
    ...Object.fromEntries(
      Object.entries(PASSED_ON).map(([signal, to]) => [signal, () => running?.signal(signal as NodeJS.Signals, to)]),
    ),
    SIGTSTP: onStopSignal,
    SIGWINCH: () => terminal?.resize(),
  });
  for (const [signal, listener] of listeners) process.on(signal, listener);
  try {
    // Ctrl-Z reached only the program's terminal, so the rest of this job, such as `npx`, must be told.
    const onStop = (): void => void (terminal?.isInteractive && suspend(0));
    running = startSandbox({ ...plan, terminal: stdio.plan }, { stdio: stdio.descriptors, onConnection, onStop });
    return await running.ended;
  } finally {
    for (const [signal, listener] of listeners) process.off(signal, listener);
    await stdio.close();
  }
}
