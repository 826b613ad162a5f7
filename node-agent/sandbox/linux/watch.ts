import type { Bounds } from "../sandbox.ts";
import { spaceBelow } from "../scratch.ts";
import type { ResourceMeter } from "./meter.ts";
import { openFilesOf, workDoneBy } from "./proc.ts";

const FILES_EVERY_MS = 200;
/** Reading files is costly, and a job that has done no work has written little. */
const IDLE_FILES_EVERY_MS = 5000;

export interface Watched {
  readonly meter: ResourceMeter;
  readonly meterEveryMs: number;
  readonly members: () => number[];
  readonly scratch: string;
  readonly bounds: Bounds;
}

/** Reports each bound that it finds passed, until the returned function is called. */
export function watchBounds(watched: Watched, onPassed: (bound: keyof Bounds) => void): () => void {
  let reading = false;
  let last = { work: "", at: 0 };
  const report = (bound: keyof Bounds | undefined): void => bound && onPassed(bound);
  const readFiles = async (): Promise<void> => {
    const now = { work: watched.members().map(workDoneBy).join(), at: performance.now() };
    if (reading || (now.work === last.work && now.at - last.at < IDLE_FILES_EVERY_MS)) return;
    last = now;
    reading = true;
    // What cannot be read now, as when the agent is out of descriptors, is read at the next turn.
    report(await passedByFiles(watched).catch(() => undefined));
    reading = false;
  };
  const timers = [
    setInterval(() => report(watched.meter.exceeded()), watched.meterEveryMs),
    setInterval(readFiles, FILES_EVERY_MS),
  ];
  return () => timers.forEach(clearInterval);
}

async function passedByFiles({ members, scratch, bounds }: Watched): Promise<keyof Bounds | undefined> {
  const open = await Promise.all(members().map(openFilesOf));
  if (open.some(({ count }) => count >= bounds.openFiles)) return "openFiles";
  const deleted = new Map(open.flatMap((files) => [...files.deleted]));
  const left = [...deleted.values()].reduce((room, bytes) => room - bytes, bounds.scratchBytes);
  return (await spaceBelow(scratch, left)) > left ? "scratchBytes" : undefined;
}
