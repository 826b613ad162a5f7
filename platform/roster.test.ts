import fc from "fast-check";
import { expect, test } from "vitest";
import { Roster } from "./roster.ts";

test("a roster holds what a Set would, also when members leave while it is walked", () => {
  fc.assert(
    fc.property(fc.array(fc.nat(9)), (toggles) => {
      const members = Array.from({ length: 10 }, () => ({ slot: 0 }));
      const [roster, model] = [new Roster(), new Set()];
      for (const member of toggles.map((index) => members[index])) {
        const verb = model.has(member) ? "delete" : "add";
        roster[verb](member);
        model[verb](member);
      }
      expect(roster.size).toBe(model.size);
      for (const member of roster) {
        expect(model.delete(member)).toBe(true);
        roster.delete(member);
      }
      expect([roster.size, model.size]).toEqual([0, 0]);
    }),
  );
});
