import { readFileSync } from "node:fs";
import protobuf from "protobufjs";
import type { Failure } from "../failure.ts";
import { MiB } from "../units.ts";
import type { DirectoryGrant } from "./grants.ts";
import { MAX_MESSAGE_BYTES } from "./json.ts";

export const SERVE_PATH = "/pcx.module.v1.Module/Serve";
export const MODULE_SOCKET_FD = 3;
export const MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + MiB;

export interface ProgramRequest {
  readonly name: string;
  readonly args: readonly string[];
  readonly directory: string;
  readonly cwd: string;
  readonly env: Readonly<Record<string, string>>;
  readonly stdin: string;
  readonly timeoutMs?: number;
  readonly alone: boolean;
}

export interface ProgramResult {
  /** For a program that a signal ended, 128 plus the signal's number, as in a shell. */
  readonly exitCode: number;
  readonly stdout: string;
  readonly stderr: string;
}

/** module.proto says what each field means. Of those from `declaration` to `log`, a frame has one. */
export interface Frame {
  readonly id: number;
  readonly parent?: number;
  readonly declaration?: string;
  readonly call?: {
    readonly tool: string;
    readonly input: string;
    readonly context: string;
    readonly directories: readonly DirectoryGrant[];
  };
  readonly cancel?: Failure;
  readonly output?: string;
  readonly failure?: Failure;
  readonly toolCall?: {
    readonly tool: string;
    readonly input: string;
    readonly idempotencyKey?: string;
    readonly timeoutMs?: number;
  };
  readonly event?: { readonly name: string; readonly payload: string };
  readonly program?: ProgramRequest;
  readonly log?: { readonly level: string; readonly message: string; readonly fields?: string };
  readonly gilTurnedOn?: boolean;
}

const frameType = protobuf
  .parse(readFileSync(new URL("module.proto", import.meta.url), "utf8"))
  .root.lookupType("pcx.module.v1.Frame");

export function encodeFrame(frame: Frame): Buffer {
  return frameType.encode(frame).finish() as Buffer;
}

export function decodeFrame(bytes: Uint8Array): Frame {
  return frameType.toObject(frameType.decode(bytes), { defaults: true }) as Frame;
}
