import { MiB } from "../../proto/units.ts";
import { FaultError } from "../http/fault.ts";
import type { Masker } from "./masker.ts";
import { Scanner } from "./scanner.ts";

/** As it is sent, and once it is decoded. gRPC's clients take 4 MB unless they are told otherwise. */
export const MAX_COMPRESSED_MESSAGE_BYTES = 16 * MiB;
/** A byte that says whether the message is compressed, and four of length. */
const PREFIX_BYTES = 5;
const NOTHING: Buffer = Buffer.alloc(0);

/** A whole message that has not been scanned, without its prefix. */
export interface CompressedMessage {
  readonly compressed: Buffer;
}

export function framed(message: Buffer, isCompressed: boolean): Buffer {
  const prefix = Buffer.from([Number(isCompressed), 0, 0, 0, 0]);
  prefix.writeUInt32BE(message.length, 1);
  return Buffer.concat([prefix, message]);
}

export function unscannable(why: string): FaultError {
  const detail = `the upstream sent a gRPC message that cannot be checked for the connection's secret: ${why}`;
  return new FaultError({ code: "upstream_failed", grpcStatus: "INTERNAL", detail });
}

export function tooLargeToScan(): FaultError {
  return unscannable(`it is compressed, and over ${MAX_COMPRESSED_MESSAGE_BYTES / MiB} MB; turn compression off`);
}

/**
 * Masks a stream of gRPC messages, each by itself. No mask touches a prefix, and nothing is held back past a message's
 * end, since the next may be hours away.
 */
export class GrpcMessages {
  readonly #scanner: Scanner;
  readonly #reserve: (bytes: number) => void;
  #prefix = NOTHING;
  #bytesLeft = 0;
  #compressed: Buffer | undefined;

  /** `reserve` hears of a message that will be held whole, and throws if it must not be. */
  constructor(masker: Masker, reserve: (bytes: number) => void) {
    this.#scanner = new Scanner(masker);
    this.#reserve = reserve;
  }

  get found(): boolean {
    return this.#scanner.found;
  }

  get isInMessage(): boolean {
    return this.#prefix.length > 0;
  }

  /** Returns, in order, the bytes that may go out now and the compressed messages that have become whole. */
  push(chunk: Buffer): (Buffer | CompressedMessage)[] {
    const pieces: (Buffer | CompressedMessage)[] = [];
    for (let at = 0; at < chunk.length; ) {
      const isInPrefix = this.#prefix.length < PREFIX_BYTES;
      const part = chunk.subarray(at, at + (isInPrefix ? PREFIX_BYTES - this.#prefix.length : this.#bytesLeft));
      at += part.length;
      if (isInPrefix) {
        this.#prefix = this.#prefix.length > 0 ? Buffer.concat([this.#prefix, part]) : part;
        if (this.#prefix.length < PREFIX_BYTES) break;
        this.#beginMessage();
        if (!this.#compressed) pieces.push(this.#prefix);
      } else {
        if (this.#compressed) part.copy(this.#compressed, this.#compressed.length - this.#bytesLeft);
        else pieces.push(this.#scanner.push(part));
        this.#bytesLeft -= part.length;
      }
      if (this.#bytesLeft > 0) continue;
      pieces.push(this.#compressed ? { compressed: this.#compressed } : this.#scanner.flush());
      this.#prefix = NOTHING;
      this.#compressed = undefined;
    }
    return pieces;
  }

  #beginMessage(): void {
    const [flag] = this.#prefix;
    this.#bytesLeft = this.#prefix.readUInt32BE(1);
    if (flag === 0) return;
    if (flag !== 1) throw unscannable("it is not framed as gRPC");
    if (this.#bytesLeft > MAX_COMPRESSED_MESSAGE_BYTES) throw tooLargeToScan();
    this.#reserve(this.#bytesLeft);
    this.#compressed = Buffer.allocUnsafe(this.#bytesLeft);
  }
}
