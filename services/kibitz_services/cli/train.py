"""`kibitz train`."""

import contextlib
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kibitz.errors import KibitzError
from kibitz_services.cli.common import (
    DataDirOption,
    GameNameArgument,
    apply_json_overrides,
    create_progress_bar,
    enable_library_logging,
    open_database,
    require_extra,
)

if TYPE_CHECKING:
    from kibitz.models.architecture import Architecture
    from kibitz.models.manifest import ModelFiles
    from kibitz.training.base_learner import GameSampler
    from kibitz.training.methods import TrainingMethod
    from kibitz.training.run import TrainingJob

LOG_LINES_PER_RUN = 50  # printed at equal time intervals, as a log file shows no progress bar
INTERRUPTED_EXIT_CODE = 130


def train(
    game_name: GameNameArgument,
    minutes: Annotated[float, typer.Option(min=0.001, help="The total duration of the run.")] = 60,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="DIR",
            file_okay=False,
            help="The directory for the checkpoint and the model.",
            show_default="runs/GAME",
        ),
    ] = None,
    parent_directory: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="The model to fine-tune.", show_default="the bundled one"),
    ] = None,
    method_name: Annotated[
        str,
        typer.Option(
            "--method", metavar="NAME", help="The training method. An unknown name lists the game's methods."
        ),
    ] = "self-play",
    teacher_directory: Annotated[
        Path | None,
        typer.Option(
            "--teacher", metavar="DIR", help="The model to distill.", show_default="the bundled one"
        ),
    ] = None,
    data_dir: DataDirOption = None,
    is_from_scratch: Annotated[bool, typer.Option("--fresh", help="Start from random weights.")] = False,
    device_name: Annotated[
        str, typer.Option("--device", help="cpu, cuda, cuda:1, or auto for a GPU if there is one.")
    ] = "auto",
    thread_count: Annotated[int, typer.Option("--threads", min=1, help="The number of cores to use.")] = 1,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1)] = 0,
    settings_json: Annotated[
        str | None, typer.Option("--settings", metavar="JSON", help="Overrides of the learner's settings.")
    ] = None,
    architecture_json: Annotated[
        str | None,
        typer.Option(
            "--architecture",
            metavar="JSON",
            help="The networks' size and kind, with --fresh or for a student.",
        ),
    ] = None,
    arena_deals: Annotated[
        int | None,
        typer.Option(min=2, help="The number of deals in the evaluation match.", show_default="by method"),
    ] = None,
) -> None:
    """Train a model and export it. After an interruption, the same command resumes the run."""
    if is_from_scratch and parent_directory:
        raise typer.BadParameter("give --fresh or --from, not both")
    require_extra("train", "training")
    enable_library_logging()
    from kibitz.games.registry import GAMES
    from kibitz.models.manifest import ModelFiles
    from kibitz.models.registry import get_model_family
    from kibitz.training.devices import open_device
    from kibitz.training.distillation_job import DistillationJob
    from kibitz.training.methods import RunOptions
    from kibitz.training.run import TrainingJob

    game, method = GAMES[game_name], _get_training_method(game_name, method_name)
    if data_dir and not method.needs_dataset:
        raise typer.BadParameter(f"--method {method_name} reads no dataset, so it takes no --data-dir")
    if teacher_directory and not method.needs_teacher:
        raise typer.BadParameter(f"--method {method_name} takes no --teacher; --method distill does")
    teacher = ModelFiles.read(game, teacher_directory) if method.needs_teacher else None
    is_from_scratch = is_from_scratch or not (method.has_bundled_model or parent_directory)
    if teacher:
        student = ModelFiles.read(game, parent_directory) if parent_directory else None
        parent, architecture = _select_student(method, teacher, student, architecture_json, is_from_scratch)
    elif is_from_scratch:
        parent = None
        architecture = apply_json_overrides(method.default_architecture, architecture_json, "--architecture")
    elif architecture_json:
        raise typer.BadParameter("--architecture needs --fresh, as fine-tuning keeps the model's own")
    else:
        parent = ModelFiles.read(game, parent_directory)
        architecture = parent.manifest.architecture
    if architecture.kind not in (kinds := method.network_family.kinds):
        raise typer.BadParameter(
            f"--method {method_name} trains networks of kind {' or '.join(kinds)}, not {architecture.kind}"
        )
    get_model_family(
        game, architecture
    )  # raises ModelError for search networks that the family does not have

    device = open_device(device_name)
    defaults = method.get_default_settings(RunOptions(architecture, parent is None, device, thread_count))
    settings = apply_json_overrides(defaults, settings_json, "--settings")
    needs_dataset = method.needs_dataset is not None and method.needs_dataset(settings)
    sampler = _open_dataset_sampler(game_name, data_dir) if needs_dataset else None
    output_directory = output_directory or Path("runs", game_name)
    start = architecture if is_from_scratch else parent if parent_directory else None
    arguments = game, method, settings, output_directory
    with _lock_directory(output_directory):
        job = (
            DistillationJob(
                *arguments,
                teacher=teacher,
                parent=parent,
                architecture=architecture,
                device=device,
                seed=seed,
            )
            if teacher
            else TrainingJob(*arguments, start=start, device=device, seed=seed, sampler=sampler)
        )
        if job.progress.seconds:
            typer.echo(f"Resuming from minute {job.progress.seconds / 60:.1f}.", err=True)
        _run_training(job, minutes * 60, thread_count)
        model = job.export_model(shlex.join(["kibitz", *sys.argv[1:]]))
        _run_evaluation(job, model, arena_deals or method.arena_deal_count)
        typer.echo(f"Saved {model.manifest.name} in {job.save_model(model)}")


def _get_training_method(game_name: str, method_name: str) -> TrainingMethod[Any, Any]:
    from kibitz.training.registry import get_training

    methods = get_training(game_name).methods
    if method_name not in methods:
        raise typer.BadParameter(
            f"{game_name} has no method {method_name!r}; its methods are {', '.join(methods)}",
            param_hint="--method",
        )
    return methods[method_name]


def _select_student(
    method: TrainingMethod[Any, Any],
    teacher: ModelFiles,
    student: ModelFiles | None,
    architecture_json: str | None,
    is_from_scratch: bool,
) -> tuple[ModelFiles | None, Architecture]:
    """Return the model with the initial weights of a distillation, if any, and the architecture to train."""
    from kibitz.training.distillation_job import have_equal_main_networks

    source = student or teacher
    source_architecture = source.manifest.architecture
    is_same_family = student is not None or source_architecture.kind in method.network_family.kinds
    defaults = source_architecture if is_same_family else method.default_architecture
    architecture = apply_json_overrides(defaults, architecture_json, "--architecture")
    if not is_from_scratch and have_equal_main_networks(architecture, source_architecture):
        return source, architecture
    if student:
        raise typer.BadParameter("with --from, --architecture can change only `search`")
    return None, architecture


def _open_dataset_sampler(game_name: str, data_dir: Path | None) -> GameSampler:
    from kibitz.training.dataset_sampler import DatasetSampler

    return DatasetSampler(open_database(data_dir, create=False), game_name, window=sys.maxsize)


@contextlib.contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    import filelock

    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise KibitzError(f"another run is training into {directory}") from None
    except OSError as error:
        raise KibitzError(f"cannot write to {directory}: {error.strerror}") from None
    with lock:
        yield


def _run_training(job: TrainingJob, total_seconds: float, thread_count: int) -> None:
    # A signal takes effect at the end of the iteration, so that the checkpoint is consistent.
    stop_event = threading.Event()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: stop_event.set())
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    progress, last_line_index = job.progress, -1
    with create_progress_bar() as bar:
        task_id = bar.add_task("Training", total=total_seconds, completed=int(progress.seconds), note="")
        for metrics in job.run_iterations(total_seconds, thread_count):
            decisions_per_second = progress.decisions / progress.seconds
            throughput = f"{progress.decisions / 1e6:.2f}M decisions, {decisions_per_second:,.0f}/s"
            bar.update(task_id, completed=progress.seconds, note=throughput)
            if (line_index := int(LOG_LINES_PER_RUN * progress.seconds / total_seconds)) > last_line_index:
                last_line_index = line_index
                values = ", ".join(
                    f"{name} {value:.3f}" for name, value in metrics.items() if name != "decisions"
                )
                bar.console.out(
                    f"minute {progress.seconds / 60:.1f}: {throughput}, {values}", highlight=False
                )
            if stop_event.is_set():
                job.save_checkpoint()
                bar.console.out("Saved a checkpoint and stopped. Repeat the command to resume.")
                raise typer.Exit(INTERRUPTED_EXIT_CODE)
    for signal_number, handler in previous_handlers.items():
        signal.signal(signal_number, handler)


def _run_evaluation(job: TrainingJob, model: ModelFiles, deal_count: int) -> None:
    with create_progress_bar() as bar:
        task_id = bar.add_task("Evaluation", total=deal_count, note="")
        for stats in job.evaluate_against_parent(model, deal_count):
            bar.update(task_id, completed=stats.deal_count)
    typer.echo(f"Against {model.manifest.results[-1].opponent}: {stats}")
