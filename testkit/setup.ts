import fc from "fast-check";

// A fixed seed keeps runs repeatable; set PCX_TEST_SEED to explore others.
fc.configureGlobal({ seed: Number(process.env.PCX_TEST_SEED ?? 20_261_225) });
