import { constants } from "node:os";
import type { Numbers } from "./syscalls.ts";

/** The low 32 bits of an argument, under a mask, are this value. */
export interface Test {
  readonly arg: number;
  readonly mask?: number;
  readonly is: number;
}

export interface Rule {
  readonly call: Numbers;
  /** All must pass. */
  readonly when: readonly Test[];
  readonly verdict: number;
}

export const ALLOW = 0x7fff_0000;
/** The call waits for an answer from whoever has the filter's listener. */
export const HOLD = 0x7fc0_0000;
const KILL_PROCESS = 0x8000_0000;

/** The call is not made, and fails with this number. With 0 it seems to succeed. */
export function failWith(errno: number): number {
  return 0x0005_0000 | errno;
}

const ARCHITECTURES: Readonly<Record<string, { readonly audit: number; readonly column: 0 | 1 }>> = {
  x64: { audit: 0xc000_003e, column: 0 },
  arm64: { audit: 0xc000_00b7, column: 1 },
};

const [LOAD, AND, JUMP_IF_EQUAL, JUMP_IF_AT_LEAST, RETURN] = [0x20, 0x54, 0x15, 0x35, 0x06];
/** x32 has the architecture of x64, and this bit in the number of each call. */
const X32 = 0x4000_0000;
/** Offsets in the kernel's struct seccomp_data. */
const [CALL, ARCHITECTURE, ARGS] = [0, 4, 16];

type Instruction = readonly [code: number, skipIfEqual: number, skipIfNot: number, value: number];

/** A classic BPF program in which the first rule that matches decides. */
export function compileFilter(rules: readonly Rule[], otherwise: number): Buffer {
  const architecture = ARCHITECTURES[process.arch];
  if (!architecture) throw new Error(`pcx has no seccomp filter for ${process.arch}`);
  const program: Instruction[] = [
    // Another architecture's calls have other numbers.
    [LOAD, 0, 0, ARCHITECTURE],
    [JUMP_IF_EQUAL, 1, 0, architecture.audit],
    [RETURN, 0, 0, KILL_PROCESS],
    [LOAD, 0, 0, CALL],
    [JUMP_IF_AT_LEAST, 0, 1, X32],
    [RETURN, 0, 0, failWith(constants.errno.ENOSYS)],
    ...rules.flatMap((rule) => compileRule(rule, rule.call[architecture.column])),
    [RETURN, 0, 0, otherwise],
  ];
  const bytes = Buffer.alloc(8 * program.length);
  for (const [index, [code, skipIfEqual, skipIfNot, value]] of program.entries()) {
    bytes.writeUInt16LE(code, 8 * index);
    bytes.set([skipIfEqual, skipIfNot], 8 * index + 2);
    bytes.writeUInt32LE(value >>> 0, 8 * index + 4);
  }
  return bytes;
}

/** Built from its end, so that each comparison knows how much to skip. */
function compileRule({ when, verdict }: Rule, number: number | undefined): Instruction[] {
  if (number === undefined) return [];
  const body: Instruction[] = [[RETURN, 0, 0, verdict]];
  for (const { arg, mask = -1, is } of when) {
    body.unshift([LOAD, 0, 0, ARGS + 8 * arg], [AND, 0, 0, mask], [JUMP_IF_EQUAL, 0, body.length, is]);
  }
  return [[LOAD, 0, 0, CALL], [JUMP_IF_EQUAL, 0, body.length, number], ...body];
}
