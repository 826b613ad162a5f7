import { createHash, hash, randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Context, ModuleError } from "../../bindings/typescript/index.ts";
import { hasCode } from "../../proto/failure.ts";
import { type Mail, type Receipt, recipientsOf } from "../../proto/module/mail-port.ts";
import { DAY } from "../../proto/units.ts";
import { Collection, type Paging } from "../memory/client.ts";

/** Records go in a ring of one folder a day, so that listing and clearing read one day's keys, and not all. */
const RING_DAYS = 32;
const POLL_MS = 200;

export interface Sent {
  readonly id: string;
  readonly status: "sending" | "sent" | "failed" | "outcome_unknown";
  readonly connection: string;
  readonly subject: string;
  readonly recipients: readonly Receipt[];
  readonly from?: string | undefined;
  readonly messageId?: string | undefined;
  readonly detail?: string | undefined;
  readonly run?: string | undefined;
  readonly step?: string | undefined;
}

export interface SendRecord {
  readonly sent: Sent;
  /** When its call must have ended. */
  readonly deadline: number;
  /** The hashes of its sender and idempotency key, and of the mail. */
  readonly claim?: { readonly key: string; readonly mail: string } | undefined;
}

/** One sender's record of each send, in `memory`. A send is written down before it begins. */
export class SendLog {
  readonly #ctx: Context;
  readonly #claims: Collection<SendRecord>;

  constructor(ctx: Context) {
    this.#ctx = ctx;
    this.#claims = new Collection(ctx, "claims");
  }

  /** A new entry, which is `sending`; or that of an earlier call with this key, unless that one sent nothing. */
  async open(mail: Mail, idempotencyKey: string | undefined): Promise<SendRecord> {
    const { sender, run, step, timeLeftMs } = this.#ctx;
    const sent: Sent = {
      id: `${new Date().toISOString()}-${randomBytes(6).toString("hex")}`,
      status: "sending",
      connection: mail.connection,
      subject: mail.subject,
      recipients: recipientsOf(mail).map((address) => ({ address, status: "unknown", reply: "" })),
      run,
      step,
    };
    const key = idempotencyKey && hash("sha256", JSON.stringify([sender.kind, sender.name, idempotencyKey]));
    const entry = { sent, deadline: Date.now() + timeLeftMs, claim: key ? { key, mail: hashOf(mail) } : undefined };
    const earlier = entry.claim && (await this.#claim(entry, entry.claim));
    if (earlier) return earlier;
    await this.#dayOf(sent.id).put(sent.id, entry);
    return entry;
  }

  async close(entry: SendRecord): Promise<void> {
    const { sent, claim } = entry;
    await Promise.all([this.#dayOf(sent.id).put(sent.id, entry), claim && this.#claims.put(claim.key, entry)]);
  }

  async list(day: string, { after, limit }: Paging): Promise<{ mails: Sent[]; next?: string | undefined }> {
    const { items, next } = await this.#dayOf(day).page({ after: after || day, limit });
    const ofDay = items.filter(({ key }) => key.startsWith(day));
    return {
      mails: ofDay.map(({ value }) => settled(value).sent),
      next: ofDay.length < items.length ? undefined : next,
    };
  }

  /** Deletes some of the whole workspace's oldest records, which lie in tomorrow's folder. */
  async clear(limit: number): Promise<void> {
    const oldest = new Collection<SendRecord>(this.#ctx, "sent", folderOf(Date.now() + DAY));
    const { items } = await oldest.page({ limit });
    // By a clock that is ahead, tomorrow has begun.
    const old = items.filter(({ value }) => value.deadline < Date.now() - DAY);
    await Promise.all(
      old.map(async ({ key, value: { sent, claim } }) => {
        if (claim && (await this.#claims.get(claim.key))?.value.sent.id === sent.id)
          await this.#claims.delete(claim.key);
        await oldest.delete(key);
      }),
    );
  }

  async #claim(entry: SendRecord, { key, mail }: NonNullable<SendRecord["claim"]>): Promise<SendRecord | undefined> {
    for (;;) {
      const kept = await this.#claims.get(key);
      const earlier = kept && settled(kept.value);
      if (!earlier || earlier.sent.status === "failed") {
        try {
          await this.#claims.put(key, entry, kept?.revision ?? 0);
          return undefined;
        } catch (error) {
          if (!hasCode(error, "conflict")) throw error;
        }
      } else if (earlier.claim?.mail !== mail) {
        throw new ModuleError(
          "conflict",
          `this idempotency key was used for another mail, ${earlier.sent.id}; use a new key`,
        );
      } else if (earlier.sent.status !== "sending") return earlier;
      await sleep(POLL_MS, undefined, { signal: this.#ctx.signal });
    }
  }

  #dayOf(id: string): Collection<SendRecord> {
    const { kind, name } = this.#ctx.sender;
    return new Collection(this.#ctx, "sent", folderOf(Date.parse(id.slice(0, "2027-03-28".length))), kind, name);
  }
}

function folderOf(time: number): string {
  return String(Math.floor(time / DAY) % RING_DAYS);
}

/** An entry that outlived its call was never closed: the call was cancelled, or its gateway died. */
function settled(entry: SendRecord): SendRecord {
  if (entry.sent.status !== "sending" || Date.now() < entry.deadline) return entry;
  const detail = "the call that was sending this mail never ended, so it may be delivered; it was not sent again";
  return { ...entry, sent: { ...entry.sent, status: "outcome_unknown", detail } };
}

function hashOf({ attachments, headers, ...rest }: Mail): string {
  const files = attachments.map((file) => ({ ...file, content: hash("sha256", file.content) }));
  return createHash("sha256")
    .update(JSON.stringify([rest, files, Object.entries(headers).sort()]))
    .digest("hex");
}
