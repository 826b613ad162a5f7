import { existsSync, readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import type { FleetSize } from "./shares.ts";

export function fleetSizeIn(file: string): FleetSize {
  let remembered = (existsSync(file) && Number(readFileSync(file, "utf8"))) || 1;
  return {
    get remembered() {
      return remembered;
    },
    remember(size: number): void {
      if (size === remembered) return;
      remembered = size;
      // A full disk is reported by the outbox, and must not stop the gateway.
      writeFile(file, `${size}\n`).catch(() => {});
    },
  };
}
