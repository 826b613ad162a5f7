import { AggregatorRegistry, type Registry, register } from "prom-client";
import { coalesce, waitAtMost } from "../../mesh/pacing.ts";
import { SECOND } from "../../proto/units.ts";

const ANSWER_WITHIN_MS = 2 * SECOND;

export type MetricValues = Awaited<ReturnType<Registry["getMetricsAsJSON"]>>;

/** One worker's part in the sum. */
export interface MetricSource {
  answer(values: MetricValues): void;
  end(): void;
}

interface Reading {
  readonly ask: () => void;
  values: MetricValues;
  answered?: () => void;
}

/** The metrics of this process and its workers, as one page. */
export class SummedMetrics {
  readonly #readings = new Set<Reading>();
  /** What workers that ended had counted. Without it the sums would fall, which Prometheus reads as a restart. */
  readonly #ended: MetricValues[] = [];

  /** A worker that is slow to answer is counted as it last was. */
  readonly #refresh = coalesce(async () => {
    const answers = [...this.#readings].map(
      (reading) =>
        new Promise<void>((resolve) => {
          reading.answered = resolve;
          reading.ask();
        }),
    );
    await waitAtMost(ANSWER_WITHIN_MS, Promise.all(answers));
    if (this.#ended.length < 2) return;
    const count = this.#ended.length;
    this.#ended.splice(0, count, await AggregatorRegistry.aggregate(this.#ended).getMetricsAsJSON());
  });

  add(ask: () => void): MetricSource {
    const reading: Reading = { ask, values: [] };
    this.#readings.add(reading);
    return {
      answer(values): void {
        reading.values = values;
        reading.answered?.();
      },
      end: (): void => {
        const counted = reading.values.filter(({ type }) => String(type) !== "gauge");
        if (counted.length > 0) this.#ended.push(counted);
        this.#readings.delete(reading);
        reading.answered?.();
      },
    };
  }

  async read(): Promise<string> {
    await this.#refresh();
    const own = await register.getMetricsAsJSON();
    const ofWorkers = [...this.#readings].map(({ values }) => values);
    return AggregatorRegistry.aggregate([own, ...ofWorkers, ...this.#ended]).metrics();
  }
}
