import { createCipheriv, createDecipheriv, createHmac, hash, hkdfSync, randomBytes } from "node:crypto";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { readTextFile } from "../files/text-file.ts";
import type { Documents } from "../proto/config/documents.ts";
import { messageOf, PcxError } from "../proto/failure.ts";

const CIPHER = "aes-256-gcm";
const KEY_PREFIX = "pcx-key-";
const KEY_LINE = new RegExp(`^${KEY_PREFIX}([\\da-f]{64})$`, "i");

// A sealed secret is: format (1 byte), key id (8), nonce (12), tag (16), ciphertext.
const FORMAT = 1;
const KEY_ID_END = 9;
const NONCE_END = 21;
const TAG_END = 37;

function newKeyLine(): string {
  return `${KEY_PREFIX}${randomBytes(32).toString("hex")}\n`;
}

export function createKeyFile(path: string): void {
  try {
    writeFileSync(path, newKeyLine(), { flag: "wx", mode: 0o600, flush: true });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
    throw new PcxError("conflict", `${path} exists and was left as it is; name a new file`);
  }
}

/** Returns the new key's id. */
export function addKey(path: string): string {
  readKeys(path);
  const lineEnd = readFileSync(path, "utf8").endsWith("\n") ? "" : "\n";
  appendFileSync(path, lineEnd + newKeyLine(), { flush: true });
  return new Keyring(path).newest;
}

function readKeys(path: string): Map<string, Buffer> {
  let text: string;
  try {
    text = readTextFile(path);
  } catch (error) {
    throw new PcxError("invalid", `cannot read the key file ${path} (${messageOf(error)}); copy the fleet's key there`);
  }
  const keys = new Map<string, Buffer>();
  for (const [index, line] of text.split(/\r\n?|\n/).entries()) {
    if (line.trim() === "") continue;
    const hex = KEY_LINE.exec(line.trim())?.[1];
    if (!hex) throw new PcxError("invalid", `${path}:${index + 1} is not a key; use a file made by \`pcx key new\``);
    const key = Buffer.from(hex, "hex");
    keys.set(hash("sha256", key).slice(0, 16), key);
  }
  if (keys.size === 0) throw new PcxError("invalid", `${path} holds no key; use a file made by \`pcx key new\``);
  return keys;
}

/** The keys in a key file: one, or more while it is being rotated. */
export class Keyring {
  readonly path: string;
  #keys: Map<string, Buffer>;

  constructor(path: string) {
    this.path = path;
    this.#keys = readKeys(path);
  }

  /** The id of the file's last key. */
  get newest(): string {
    return this.ids.at(-1) as string;
  }

  /** The id of the key that seals now. A store names one from its first secret on. */
  inUse(documents: Documents): string {
    return documents.get("secrets-key")?.id ?? this.newest;
  }

  /** Ask before opening what a client sent: an unknown id has the file read again, which no client may cause. */
  knowsKeyOf(sealed: Buffer, documents: Documents): boolean {
    return [...this.ids, documents.get("secrets-key")?.id].includes(keyIdOf(sealed));
  }

  /** The ids of the keys that were in the file when it was last read. */
  get ids(): string[] {
    return [...this.#keys.keys()];
  }

  reread(): void {
    this.#keys = readKeys(this.path);
  }

  /** Throws unless the file holds this key. */
  require(keyId: string): void {
    this.#key(keyId);
  }

  /** `binding` is what the secret is for. It opens for nothing else. */
  seal(keyId: string, binding: string, secret: unknown): Buffer {
    const nonce = randomBytes(NONCE_END - KEY_ID_END);
    const cipher = createCipheriv(CIPHER, this.#key(keyId), nonce).setAAD(Buffer.from(binding));
    const ciphertext = Buffer.concat([cipher.update(JSON.stringify(secret)), cipher.final()]);
    return Buffer.concat([Buffer.of(FORMAT), Buffer.from(keyId, "hex"), nonce, cipher.getAuthTag(), ciphertext]);
  }

  open(binding: string, sealed: Uint8Array): unknown {
    if (sealed[0] !== FORMAT) throw new PcxError("unavailable", "a secret was sealed by a newer pcx; upgrade this one");
    const key = this.#key(keyIdOf(sealed));
    try {
      const decipher = createDecipheriv(CIPHER, key, sealed.subarray(KEY_ID_END, NONCE_END), { authTagLength: 16 });
      decipher.setAAD(Buffer.from(binding)).setAuthTag(sealed.subarray(NONCE_END, TAG_END));
      return JSON.parse(Buffer.concat([decipher.update(sealed.subarray(TAG_END)), decipher.final()]).toString());
    } catch {
      throw new PcxError(
        "unavailable",
        `the secret of ${binding} is damaged or was sealed for something else; set it again`,
      );
    }
  }

  /** The same for the same text in every process, and of no use to whoever lacks the key. */
  fingerprint(keyId: string, text: string): string {
    const key = Buffer.from(hkdfSync("sha256", this.#key(keyId), "", "pcx fingerprint", 32));
    return createHmac("sha256", key).update(text).digest("hex");
  }

  #key(id: string): Buffer {
    // The file may have gained a key since it was read.
    if (!this.#keys.has(id)) this.reread();
    const key = this.#keys.get(id);
    if (key) return key;
    throw new PcxError(
      "unavailable",
      `${this.path} lacks key ${id}, which seals this store's secrets; use the key file that the store was made with`,
    );
  }
}

export function keyIdOf(sealed: Uint8Array): string {
  return Buffer.from(sealed.subarray(1, KEY_ID_END)).toString("hex");
}
