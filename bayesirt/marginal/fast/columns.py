"""Reading the numbers of a tile's responses, and the pullback of that."""

from typing import Any

import numpy as np

from bayesirt.compiling import inner
from bayesirt.marginal.fast.lanes import add_to, load, singles, store, sum_of
from bayesirt.marginal.fast.singles import add_four, gather_four
from bayesirt.marginal.fast.tiles import NONE, PERSONS, Tiles, Work

u32, u64 = np.uint32, np.uint64


@inner
def read(tiles: Tiles, tile: Any, inputs: np.ndarray, work: Work) -> None:
    """Fill `work.fields`, `work.loads` and `work.known`."""
    fields, stride = work.fields, tiles.forms.n_fields * PERSONS
    for c in range(tile.first_column, tile.stop_column):
        for field in range(0, tiles.forms.first_term + 2 * tiles.forms.forms[tiles.columns[c].form].n_terms, 4):
            at = (c - tile.first_column) * stride + field * PERSONS
            four = gather_four(inputs, tiles.records, c * PERSONS, field)
            for k in range(4):
                store(fields, at + k * PERSONS, four[k])
    for c in range(tile.first_column, tile.stop_column):
        column, here, known = tiles.columns[c], c - tile.first_column, singles(0.0)
        for i in range(column.first_load, column.stop_load):
            its, at, value = tiles.loads[i], (i - tile.first_load) * PERSONS, load(tiles.covariates, i * PERSONS)
            if its.n_entries:
                value = value * _entries(tiles, i, inputs, work.loads, at)
            if its.field != NONE:
                value = value * load(fields, here * stride + its.field * PERSONS)
            store(work.loads, at, value)
            if i < column.first_effect:
                known = known + value
        store(work.known, here * PERSONS, known)


@inner(forceinline=True)
def _entries(tiles: Tiles, i: int, inputs: np.ndarray, room: np.ndarray, at: int) -> Any:
    """A load's entries of the person table, gathered by way of some room."""
    if tiles.loads[i].n_entries == 1:
        return singles(inputs[u32(tiles.entries[u64(i * PERSONS)])])
    for lane in range(u64(PERSONS)):
        room[u64(at) + lane] = inputs[u32(tiles.entries[u64(i * PERSONS) + lane])]
    return load(room, at)


@inner(forceinline=True)
def n_varying_fields(tiles: Tiles, column: int) -> int:
    """A logistic form's slopes are constants, which need no gradient."""
    form = tiles.forms.forms[tiles.columns[column].form]
    return tiles.forms.first_term + (2 - form.is_logistic) * form.n_terms


@inner
def pull_read(tiles: Tiles, tile: Any, inputs: np.ndarray, work: Work, d_work: Work, d_inputs: np.ndarray) -> None:
    stride, room = tiles.forms.n_fields * PERSONS, d_work.spare
    for c in range(tile.first_column, tile.stop_column):
        column, here = tiles.columns[c], c - tile.first_column
        for i in range(column.first_load, column.stop_load):
            its, is_known = tiles.loads[i], i < column.first_effect
            d_value = (
                load(d_work.known, here * PERSONS) if is_known else load(d_work.loads, (i - tile.first_load) * PERSONS)
            )
            d_value = d_value * load(tiles.covariates, i * PERSONS)
            if its.field != NONE:
                at = here * stride + its.field * PERSONS
                add_to(d_work.fields, at, d_value * _entries(tiles, i, inputs, room, 0) if its.n_entries else d_value)
                d_value = d_value * load(work.fields, at)
            if its.n_entries == 1:
                d_inputs[u32(tiles.entries[u64(i * PERSONS)])] += sum_of(d_value)
            elif its.n_entries:
                store(room, 0, d_value)
                for lane in range(u64(PERSONS)):
                    d_inputs[u32(tiles.entries[u64(i * PERSONS) + lane])] += room[lane]
    for c in range(tile.first_column, tile.stop_column):
        for field in range(0, n_varying_fields(tiles, c), 4):
            at, d_fields = (c - tile.first_column) * stride + field * PERSONS, d_work.fields
            first, second = load(d_fields, at), load(d_fields, at + PERSONS)
            four = first, second, load(d_fields, at + 2 * PERSONS), load(d_fields, at + 3 * PERSONS)
            add_four(d_inputs, tiles.records, c * PERSONS, field, four)
