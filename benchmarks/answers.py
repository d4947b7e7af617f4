"""The curve of answers for each half of the sites: python -m benchmarks.answers EVALUATION_FOLDER

The settings of `nilm_models.answers` were chosen on PLAID's first, third and so on house, by name.
"""

import sys

import numpy as np
import pandas as pd

from nilm_models.evaluation.answers import Interviews


def main(folder: str) -> None:
    table = pd.read_parquet(f"{folder}/predictions.parquet")
    sites, types = sorted(set(table["site"])), np.unique(table["label"])
    for title, chosen in (("All", sites), ("Tuned on", sites[::2]), ("Not tuned on", sites[1::2])):
        own = table[table["site"].isin(chosen)]
        predicted = np.searchsorted(types, np.stack(own["predicted_after_answers"].tolist()))
        curve = Interviews(own["question"].to_numpy(), predicted).curve(np.searchsorted(types, own["label"]))
        print(f"{title}: {len(chosen)} sites\n{pd.DataFrame(curve).round(3).to_string(index=False)}\n")


if __name__ == "__main__":
    main(sys.argv[1])
