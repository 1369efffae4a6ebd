"""Opens a model file as a network."""

from pathlib import Path

from devprof.engines.interface import ModelOptions, Network
from devprof.engines.lab import Shrinker
from devprof.engines.models.feed import ModelFeeder
from devprof.engines.models.kinds import ModelEngine
from devprof.engines.models.opened import OpenedModel
from devprof.engines.models.output import DIALECT
from devprof.engines.models.prepare import RunnerPreparer


def open_model(engine: ModelEngine, path: Path, options: ModelOptions) -> Network:
    model = OpenedModel(engine, path, options)

    def shrinker() -> Shrinker:
        from devprof.engines.models.shrinker import ModelShrinker

        return ModelShrinker(model)

    return Network(
        name=path.name.removesuffix(engine.suffix),
        preparer=RunnerPreparer(model),
        estimator=model,
        dialect=DIALECT,
        feeder=ModelFeeder(model),
        shrinker=shrinker,
        configure=lambda options: open_model(engine, path, options),
        terms=lambda: model.terms,
    )
