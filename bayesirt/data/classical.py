"""Classical item statistics, which show a miskeyed item or a stray column before any model does."""

import numpy as np
import pandas as pd

from bayesirt.errors import DataError, listing, warn

# Standard errors beyond which a correlation is not put down to chance, even among hundreds of items.
CLEAR = 3.0


def above_item_means(item: np.ndarray, score: np.ndarray) -> np.ndarray:
    """How far each response is above its item's mean."""
    return score - (np.bincount(item, score) / np.maximum(np.bincount(item), 1))[item]


def rest_scores(person: np.ndarray, item: np.ndarray, score: np.ndarray) -> np.ndarray:
    """How far above the items' means each response's person scored on their other items, on average."""
    above = above_item_means(item, score)
    return (np.bincount(person, above)[person] - above) / np.maximum(np.bincount(person)[person] - 1, 1)


def correlations(group: np.ndarray, x: np.ndarray, y: np.ndarray, n_groups: int) -> np.ndarray:
    """The correlation of x and y within each group; NaN where either is constant."""
    with np.errstate(invalid="ignore", divide="ignore"):
        counts = np.bincount(group, minlength=n_groups)
        x, y = (v - (np.bincount(group, v, n_groups) / counts)[group] for v in (x, y))
        xy, xx, yy = (np.bincount(group, v, n_groups) for v in (x * y, x * x, y * y))
        return np.where(np.minimum(xx, yy) > 1e-12, xy / np.sqrt(xx * yy), np.nan)


def item_statistics(person: np.ndarray, item: np.ndarray, score: np.ndarray, items: pd.Index) -> pd.DataFrame:
    """Count, mean and item-rest correlation of each item."""
    if score[0] < 0:
        raise DataError("This is a design without answers. Simulate some with Model.simulate.")
    counts = np.bincount(item, minlength=len(items))
    table = {
        "n_responses": counts,
        "proportion": np.bincount(item, score, len(items)) / np.where(counts, counts, np.nan),
        "item_rest": correlations(item, score, rest_scores(person, item, score), len(items)),
    }
    return pd.DataFrame(table, index=items)


def distractors(
    person: np.ndarray, item: np.ndarray, score: np.ndarray, options: pd.Categorical, items: pd.Index
) -> pd.DataFrame:
    """Count, share and item-rest correlation of each option of each item."""
    rest = pd.Series(rest_scores(person, item, score))
    by_item = rest.groupby(item)
    standard = (rest - by_item.transform("mean")) / by_item.transform("std", ddof=0)
    rows = pd.DataFrame({"item": item, "option": options, "score": score, "rest": standard})
    table = rows.groupby(["item", "option"], observed=True).agg(
        is_key=("score", "any"), n_responses=("score", "size"), rest=("rest", "mean")
    )
    share = table["n_responses"] / table.groupby("item")["n_responses"].transform("sum")
    table = table.assign(proportion=share, item_rest=table["rest"] * np.sqrt(share / (1 - share)))
    return table.drop(columns="rest").rename(index=dict(enumerate(items)), level="item")


def warn_of_better_options(table: pd.DataFrame) -> None:
    """Name the items where the abler persons prefer an option other than the key."""
    by_item = table.index.get_level_values("item")
    keyed = table["item_rest"].where(table["is_key"], -1.0).groupby(by_item).transform("max")
    clear = CLEAR / np.sqrt(table["n_responses"].groupby(by_item).transform("sum"))
    better = table.index[~table["is_key"] & (table["item_rest"] > np.maximum(keyed, clear))]
    if len(better):
        warn(
            "A distractor goes with ability better than the key does on "
            f"{listing(f'{item} (option {option})' for item, option in better)}. Check the key against "
            ".distractors(), or remove the item with .drop(items=...)."
        )
