import { decodeJson } from "../../../mesh/format.ts";
import type { State } from "../../../mesh/mesh.ts";
import type { Named } from "../../../proto/config/documents.ts";
import type { ExportedLog, ExportStatus } from "../../../proto/telemetry/export.ts";

/** An entry of a log, and one of its lines. */
export type Place = readonly [position: number, index: number];

/** How far one log of one export has come. It outlasts the export, so one that is declared again goes on from here. */
export interface Cursor extends Pick<ExportStatus, "sent" | "problem" | "gaps"> {
  /** A restored log has new positions. */
  storeId: string;
  /** The first record that the receiver has not accepted. */
  next: Place;
  /** The last entry whose lost records are among the gaps, so that reading it again counts none twice. */
  checked: number;
}

export function cursorKey({ workspace, name }: Named, log: ExportedLog): string {
  return `export/${workspace}/${name}/${log}`;
}

export async function loadCursor(state: State, key: string): Promise<{ cursor?: Cursor; revision: number }> {
  const stored = await state.get("runs", key);
  return stored ? { cursor: decodeJson(stored.value), revision: stored.revision } : { revision: 0 };
}
