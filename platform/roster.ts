export interface Enrolled {
  /** For the roster alone. */
  slot: number;
}

/**
 * A set of things that come and go thousands of times a second. A `Set` would do, but each table that it outgrows
 * points to the next, so one in the old generation keeps every later member alive until a full collection.
 */
export class Roster<Member extends Enrolled> implements Iterable<Member> {
  readonly #members: Member[] = [];

  get size(): number {
    return this.#members.length;
  }

  add(member: Member): void {
    member.slot = this.#members.push(member) - 1;
  }

  has(member: Member): boolean {
    return this.#members[member.slot] === member;
  }

  /** False if it was not a member. */
  delete(member: Member): boolean {
    if (!this.has(member)) return false;
    const { slot } = member;
    const last = this.#members.pop() as Member;
    last.slot = slot;
    if (last !== member) this.#members[slot] = last;
    return true;
  }

  /** Over those that are members now, so they may leave meanwhile. */
  [Symbol.iterator](): Iterator<Member> {
    return this.#members.slice().values();
  }
}
