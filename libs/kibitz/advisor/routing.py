"""Routes each request to the live, canary or named model of its game."""

import hashlib
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kibitz.advisor.bulk_admission import MIN_BULK_SIZE, admit_batch, read_bulk_fields
from kibitz.advisor.bulk_job import BulkJob
from kibitz.advisor.deadlines import NO_DEADLINES
from kibitz.advisor.job import Job, SingleJob, VersionedAgent
from kibitz.advisor.messages import Request
from kibitz.agents.policy import run_heuristic
from kibitz.arrays import Ints
from kibitz.games.contract import Game, States
from kibitz.levels import Level

MAX_WARM_UP_STEPS = 64  # reaches a leaf of the deepest tree; completing that tree would take too long


class ModelRoutes(NamedTuple):
    """The loaded agents of one game."""

    live: VersionedAgent
    canary: VersionedAgent | None = None
    canary_fraction: float = 0.0
    offered: tuple[VersionedAgent, ...] = ()
    """The other agents that a request may select by `Request.model`."""

    def get_agent_by_version(self, model_version: str) -> VersionedAgent:
        """Return the agent of `model_version`, or the live agent if that model is not loaded yet."""
        return next((agent for agent in self.offered if agent.model_version == model_version), self.live)

    def select_agent(self, game_id: str) -> VersionedAgent:
        """Return the live or the canary agent, by a hash of `game_id`.

        Every replica makes the same choice, and a game stays on the canary when `canary_fraction` grows.
        """
        if self.canary is None or not game_id:
            return self.live
        digest = hashlib.blake2b(f"{self.canary.model_version} {game_id}".encode(), digest_size=4).digest()
        return self.canary if int.from_bytes(digest) < self.canary_fraction * 2**32 else self.live

    def assign_rows(self, job: BulkJob) -> list[tuple[VersionedAgent, Ints]]:
        """Return each agent with its row indices. A failing canary is last, so it stops no other."""
        indices, version = job.unforced_indices, job.request.model
        if version or self.canary is None:
            return [(self.get_agent_by_version(version), indices)]
        is_live = np.array([self.select_agent(game_id) is self.live for game_id in job.rows.game_ids])[
            indices
        ]
        return [(self.live, indices[is_live]), (self.canary, indices[~is_live])]


class ModelRouter:
    """Holds the routes of every game. They may be replaced while requests are in flight."""

    def __init__(self) -> None:
        self.routes: dict[str, ModelRoutes] = {}
        """By game. An entry is replaced atomically, and a job keeps the agent that it started with."""

    def get_available_models(self) -> dict[str, list[str]]:
        """Return, by game, the live model's version followed by the offered versions."""
        return {
            game_name: [agent.model_version for agent in (routes.live, *routes.offered)]
            for game_name, routes in self.routes.items()
        }

    def start_jobs(self, jobs: Iterable[Job]) -> None:
        """Start each job on the agent that its request is routed to."""
        for job in jobs:
            routes, version = self.routes[job.game.name], job.request.model
            if isinstance(job, SingleJob):
                game_id = job.request.game_id
                job.start(routes.get_agent_by_version(version) if version else routes.select_agent(game_id))
            elif isinstance(job, BulkJob):
                job.start(routes.assign_rows(job))


def _warm_up_bulk_job(game: Game) -> None:
    requests = [Request(game.example_views[0], level=Level.STRONG)] * MIN_BULK_SIZE
    job = next(admit_batch(requests, read_bulk_fields, lambda item: SingleJob(game, item, NO_DEADLINES)))
    if isinstance(job, BulkJob):
        job.get_result()


def warm_up_game(game: Game, agent: VersionedAgent | None = None) -> None:
    """Compile or load every kernel that a request can reach, so that none is compiled under a deadline."""
    states = game.parse_record(game.example_record).states
    game.compute_returns(states, game.get_outcomes(states))
    game.get_blunder_threshold(States(states[:1]))
    game.create_initial_states(1, np.random.default_rng(0), full_game=True)
    for view, level in itertools.product(game.example_views, (Level.NOVICE, Level.EXPERT)):
        _, legal_moves = game.get_legal_moves(game.parse_view(view).view)
        allowed_moves = list(map(game.format_move, legal_moves.tolist()))
        request = Request(view, level=level, effort=8, candidate_count=1, allowed_moves=allowed_moves)
        job = SingleJob(game, request, NO_DEADLINES)
        run_heuristic(game, job.agent_context)
        if agent:
            job.start(agent)
        for _ in range(MAX_WARM_UP_STEPS):
            if (inference := job.pending_inference) is not None:
                job.resume(inference.function(inference.rows))
        job.build_answer()
    _warm_up_bulk_job(game)
