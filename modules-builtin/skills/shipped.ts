import { readFile } from "node:fs/promises";

const SHIPPED = ["module-builder", "workflow-builder"];

/** The instructions of a skill that comes with pcx. One of the same name in the library takes its place. */
export async function readShipped(name: string): Promise<string | undefined> {
  return SHIPPED.includes(name) ? readFile(new URL(`${name}.skill.md`, import.meta.url), "utf8") : undefined;
}
