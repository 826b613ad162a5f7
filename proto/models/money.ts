/** Dollars as text. Apart from the schemas, since the console and `pcx --help` load no zod. */

/** Every digit that pcx keeps, and never an exponent: `0.0000002`. */
export function plainDecimal(amount: number): string {
  return amount.toLocaleString("en", { useGrouping: false, maximumFractionDigits: 12 });
}

/** `$1,204.50`, `$0.0000002` */
export function exactDollars(amount: number): string {
  return amount.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: 12 });
}
