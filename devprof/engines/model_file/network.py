"""Opens a model file as a network."""

from pathlib import Path

from devprof.engines.interface import ModelOptions, Network
from devprof.engines.model_file.dimensions import choices_of
from devprof.engines.model_file.engine import ModelEngine
from devprof.engines.model_file.feed import ModelFeeder
from devprof.engines.model_file.opened import OpenedModel
from devprof.engines.model_file.prepare import RunnerPreparer
from devprof.engines.model_file.runner import PATTERNS
from devprof.engines.shrinking import Shrinker


def open_model(engine: ModelEngine, path: Path, options: ModelOptions) -> Network:
    model = OpenedModel(engine, path, options)

    def shrinker() -> Shrinker:
        from devprof.engines.model_file.shrinker import model_shrinker

        return model_shrinker(model)

    return Network(
        name=path.name.removesuffix(engine.suffix),
        preparer=RunnerPreparer(model),
        estimator=model,
        patterns=PATTERNS,
        feeder=ModelFeeder(model),
        shrinker=shrinker,
        configure=lambda options: open_model(engine, path, options),
        choices=lambda: choices_of(model),
        ledger_spec=lambda: model.ledger_spec,
    )
