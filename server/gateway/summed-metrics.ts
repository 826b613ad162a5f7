import { AggregatorRegistry, type Registry, register } from "prom-client";
import type { Stop } from "../../mesh/mesh.ts";
import { coalesce, waitAtMost } from "../../mesh/pacing.ts";
import { SECOND } from "../../proto/units.ts";

const ANSWER_WITHIN_MS = 2 * SECOND;

export type MetricValues = Awaited<ReturnType<Registry["getMetricsAsJSON"]>>;

interface Reading {
  readonly ask: () => Promise<MetricValues>;
  values: MetricValues;
}

/** The metrics of this process and its workers, as one page. */
export class SummedMetrics {
  readonly #readings = new Set<Reading>();
  /** What workers that ended had counted. Without it the sums would fall, which Prometheus reads as a restart. */
  readonly #ended: MetricValues[] = [];

  /** A worker that is slow to answer is counted as it last was. */
  readonly #refresh = coalesce(async () => {
    const answers = [...this.#readings].map(async (reading) => {
      reading.values = await reading.ask();
    });
    await waitAtMost(ANSWER_WITHIN_MS, Promise.allSettled(answers));
    if (this.#ended.length < 2) return;
    const count = this.#ended.length;
    this.#ended.splice(0, count, await AggregatorRegistry.aggregate(this.#ended).getMetricsAsJSON());
  });

  /** Adds a worker to the sum. Call what it returns when the worker has ended. */
  add(ask: Reading["ask"]): Stop {
    const reading: Reading = { ask, values: [] };
    this.#readings.add(reading);
    return () => {
      const counted = reading.values.filter(({ type }) => String(type) !== "gauge");
      if (counted.length > 0) this.#ended.push(counted);
      this.#readings.delete(reading);
    };
  }

  async read(): Promise<string> {
    await this.#refresh();
    // Of metrics with one name, the first says how they are combined.
    const own = (await register.getMetricsAsJSON()).map(withAggregator);
    const ofWorkers = [...this.#readings].map(({ values }) => values);
    return AggregatorRegistry.aggregate([own, ...ofWorkers, ...this.#ended]).metrics();
  }
}

/** prom-client would leave out the start time, and average away the delay of the one process that is saturated. */
function withAggregator(metric: MetricValues[number]): MetricValues[number] {
  if (metric.aggregator === "omit") return { ...metric, aggregator: "first" };
  return metric.aggregator === "average" ? { ...metric, aggregator: "max" } : metric;
}
