"""Merges the LEVEL_STRONG requests of a batch that have the same options into bulk jobs."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import attrgetter
from types import NoneType
from typing import Any

from kibitz.advisor.bulk_job import BulkJob, BulkRows
from kibitz.advisor.job import SingleJob
from kibitz.advisor.messages import Request
from kibitz.advisor.validation import check_game_id, check_seed
from kibitz.errors import InvalidRequestError
from kibitz.games.contract import Views
from kibitz.games.registry import PLUGINS
from kibitz.levels import Level, Objective

MIN_BULK_SIZE = 4  # fewer requests cost less as single jobs

type BatchEntry = SingleJob | BulkJob | InvalidRequestError
"""What one request of a batch is admitted as. A bulk job is the entry of each of its rows."""
type BulkFields = tuple[tuple[str, *tuple[Hashable, ...]], str, int | None, tuple[Any, ...]]
"""A request's game followed by its other options, its game id, its seed, and the fields of its view."""

_OPTION_TYPES = frozenset((str, int, Objective, NoneType))


@functools.cache
def _get_view_field_getter(game_name: str) -> Callable[[Any], tuple[Any, ...]] | None:
    if not (plugin := PLUGINS[game_name]).parse_views:
        return None
    return attrgetter(*(field.name for field in dataclasses.fields(plugin.view_type)))


def is_bulk_eligible(request: Any) -> bool:
    """Return whether a Request or a DecideRequest needs only the best move of the policy."""
    return request.level == Level.STRONG and not (
        request.candidate_count != 0 or request.review or request.allowed_moves
    )


def read_bulk_fields(request: Request) -> BulkFields | None:
    """Return the fields of `request`, whose game must be installed, or None if it needs a single job."""
    view = request.view
    if not ((get_view_fields := _get_view_field_getter(view.game)) and is_bulk_eligible(request)):
        return None
    options = view.game, request.objective, request.model, request.budget_ms, request.effort
    if _OPTION_TYPES.issuperset(map(type, options)):
        return options, request.game_id, request.seed, get_view_fields(view)
    return None


def _group_by_options[T](
    items: Sequence[T], read_fields: Callable[[T], BulkFields | None]
) -> dict[tuple[str, *tuple[Hashable, ...]], list[tuple[Any, ...]]]:
    """Return the (index, item, game id, seed, view fields) of the items that have each set of options."""
    groups = defaultdict(list)
    for index, item in enumerate(items):
        try:
            if fields := read_fields(item):
                options, game_id, seed, view_fields = fields
                if game_id != "":
                    check_game_id(game_id)
                if seed is not None:
                    check_seed(seed)
                groups[options].append((index, item, game_id, seed, view_fields))
        except InvalidRequestError:
            continue  # its single job reports the error
    return groups


def _parse_group(game_name: str, group: list[tuple[Any, ...]]) -> tuple[Sequence[int], BulkRows]:
    """Return the indices in the batch, and the rows, of those of `group` whose views are valid."""
    parse_views = PLUGINS[game_name].parse_views
    assert parse_views is not None
    indices, items, game_ids, seeds, view_fields = zip(*group, strict=True)
    views, phases, move_numbers, is_valid = parse_views(view_fields)
    columns: list[Sequence[Any]] = [indices, items, game_ids, seeds, phases, move_numbers]
    if not all(is_valid):
        columns = [list(itertools.compress(column, is_valid)) for column in columns]
        views = Views(views[is_valid])
    return columns[0], BulkRows(columns[1], columns[2], columns[3], views, columns[4], columns[5])


def admit_batch[T](
    items: Sequence[T],
    read_fields: Callable[[T], BulkFields | None],
    admit_item: Callable[[T], SingleJob | InvalidRequestError],
) -> Iterator[BatchEntry]:
    """Lazily return the entry of each of `items`.

    `admit_item` validates the options of each bulk job, and every item that no bulk job accepts.
    """
    entries: dict[int, BatchEntry] = {}
    groups = _group_by_options(items, read_fields) if len(items) >= MIN_BULK_SIZE else {}
    groups_by_first_index = {
        group[0][0]: (options[0], group) for options, group in groups.items() if len(group) >= MIN_BULK_SIZE
    }
    for index, item in enumerate(items):
        if index in groups_by_first_index:
            indices, rows = _parse_group(*groups_by_first_index[index])
            if len(indices) >= MIN_BULK_SIZE:
                entries[indices[0]] = template = admit_item(rows.items[0])
                if isinstance(template, SingleJob):
                    entries |= dict.fromkeys(indices, BulkJob(template, rows))
        yield entries.get(index) or admit_item(item)
