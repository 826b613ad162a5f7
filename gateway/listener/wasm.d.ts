declare module "undici/lib/llhttp/llhttp*-wasm.js" {
  const binary: Uint8Array;
  export default binary;
}

/** Node's types leave WebAssembly to the DOM's, which the server does not load. */
declare namespace WebAssembly {
  class Module {
    constructor(binary: Uint8Array);
  }
  class Instance {
    constructor(module: Module, imports: object);
    readonly exports: unknown;
  }
}
