import { expect, test } from "vitest";
import { bestWheel } from "./wheels.ts";

const WITH_GIL = {
  version: "3.12.1",
  freeThreaded: false,
  machine: "x86_64",
  libc: { name: "glibc", version: "2.28" },
};
const FREE = { ...WITH_GIL, version: "3.14.2", freeThreaded: true };
const MUSL = { ...WITH_GIL, libc: { name: "musl", version: "1.2" } };

test.each([
  ["py2.py3-none-any", [WITH_GIL, FREE, MUSL]],
  ["py2-none-any", []],
  ["py313-none-any", [FREE]],
  ["cp312-cp312-manylinux2014_x86_64.manylinux_2_34_x86_64", [WITH_GIL]],
  ["cp312-cp312-manylinux_2_28_x86_64", [WITH_GIL]],
  ["cp312-cp312-manylinux_2_29_x86_64", []],
  ["cp312-cp312-manylinux_2_17_aarch64", []],
  ["cp312-cp312-musllinux_1_2_x86_64", [MUSL]],
  ["cp312-cp312-macosx_11_0_x86_64", []],
  ["cp311-cp311-manylinux_2_17_x86_64", []],
  ["cp39-abi3-manylinux_2_17_x86_64", [WITH_GIL]],
  ["cp313-abi3-manylinux_2_17_x86_64", []],
  ["cp314-cp314-manylinux_2_17_x86_64", []],
  ["cp314-cp314t-manylinux_2_17_x86_64", [FREE]],
])("%s fits only the Pythons that can run it", (tags, pythons) => {
  expect([WITH_GIL, FREE, MUSL].filter((python) => bestWheel([{ file: `a-1.0-${tags}.whl` }], python))).toEqual(
    pythons,
  );
});

test("a built wheel is preferred to a plain one, and a source archive is no wheel", () => {
  const files = ["a-1.0.tar.gz", "a-1.0-py3-none-any.whl", "a-1.0-1-cp312-cp312-manylinux1_x86_64.whl"];
  const best = (count) =>
    bestWheel(
      files.slice(0, count).map((file) => ({ file })),
      WITH_GIL,
    )?.file;
  expect([1, 2, 3].map(best)).toEqual([undefined, files[1], files[2]]);
});
