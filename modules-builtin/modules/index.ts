import { type Context, Effect, Module } from "../../bindings/typescript/index.ts";
import type { Installed, InstallJob, Submission, Tested } from "../../proto/api/custom-modules.ts";
import { type RunningModule, UndeliveredError } from "../../proto/module/call.ts";

const RPC = "/pcx.modules.v1.Modules";
/** Each holds a package in memory, and one that is running holds some archives too. */
export const RUNNING_AT_ONCE = 4;
export const OPEN_AT_ONCE = 32;

export interface InstallerPort {
  install(submission: Submission, job: InstallJob): Promise<Installed>;
  test(submission: Submission, job: InstallJob): Promise<Tested>;
}

export function createModulesModule(installer: InstallerPort): RunningModule {
  const jobOf = ({ id, signal, log }: Context): InstallJob => ({ callId: id, signal, progress: log.info });
  // Downloads leave the machine.
  const options = { effect: Effect.EXTERNAL, reach: ["dir"] };
  const { declaration, call } = new Module({
    id: "post-cortex.modules",
    version: "1.0.0",
    description: "Tests and installs custom modules, in Python or TypeScript. A person approves each version.",
    proto: new URL("proto/modules.proto", import.meta.url),
    concurrency: RUNNING_AT_ONCE,
  })
    .tool<Submission>(`${RPC}/Install`, options, (ctx, folder) => installer.install(folder, jobOf(ctx)))
    .tool<Submission>(`${RPC}/Test`, options, (ctx, folder) => installer.test(folder, jobOf(ctx)))
    .inProcess();

  let open = 0;
  return {
    declaration,
    async call(asked, hooks) {
      if (open >= OPEN_AT_ONCE)
        throw new UndeliveredError("overloaded", `${OPEN_AT_ONCE} installs are open on this host; try again soon`);
      open++;
      try {
        return await call(asked, hooks);
      } finally {
        open--;
      }
    },
  };
}
