"""A study as a graph of stages. Equal specs have one id, so what regimes share is trained once."""

from collections.abc import Mapping, Sequence
from itertools import product

from toprung.datasets.locate import Dataset
from toprung.errors import InputError
from toprung.models.references import TIMM
from toprung.store.plan import DatasetChain, PlannedStage, Run
from toprung.store.spec import ARITHMETIC, GRADING, Budget, Pace, Settings, StageSpec
from toprung.study.data import data_spec
from toprung.study.regimes import Chain, Step, chains_by_regime
from toprung.study.schema import MAX_STAGES, Head, Recipe, Study


class Graph:
    def __init__(
        self,
        study: Study,
        order: Sequence[str],
        datasets: Mapping[str, Dataset],
        models: Mapping[str, str | None],
    ) -> None:
        """`models` gives each model's name and its fingerprint."""
        self._study, self._datasets, self._models = study, datasets, models
        self.stages: dict[str, PlannedStage] = {}
        self.runs: list[Run] = []
        self.ladders: list[DatasetChain] = []
        self.warnings: dict[str, None] = {}  # an ordered set
        chains = [
            (regime, chain) for regime, found in chains_by_regime(study, order).items() for chain in found
        ]
        count = len(models) * len(study.seeds) * sum(len(chain) for _, chain in chains)
        if count > MAX_STAGES:
            raise InputError(
                f"The study has about {count:,} stages, past the limit of {MAX_STAGES:,}. Divide it."
            )
        for model, (regime, chain), seed in product(models, chains, study.seeds):
            ids, names = self._add(model, seed, chain), tuple(step.datasets[-1] for step in chain)
            self.runs += [
                Run(model=model, regime=regime, dataset=names[place], seed=seed, chain=ids[: place + 1])
                for place, step in enumerate(chain)
                if step.scored
            ]
            if len(set(names)) > 1:
                self.ladders.append(
                    DatasetChain(model=model, regime=regime, seed=seed, datasets=names, chain=ids)
                )

    def _add(self, model: str, seed: int, chain: Chain) -> tuple[str, ...]:
        ids: tuple[str, ...] = ()
        for depth, step in enumerate(chain):
            spec = self._spec(model, seed, step, ids)
            ids += (spec.id,)
            path = " > ".join(" + ".join(step.datasets) for step in chain[: depth + 1])
            if step.pace:
                path += ", in random order" if step.pace == "random" else f", {step.pace} images first"
            elif step.steps_of:
                path = f"{step.datasets[-1]} round {depth + 1} of {len(chain)}"
            label = f"{model}, {path}, seed {seed}"
            self.stages.setdefault(ids[-1], PlannedStage(spec=spec, datasets=step.datasets, label=label))
        return ids

    def _head(self, asked: Head, earlier: str, later: str) -> Head:
        old, new = (self._datasets[name].data.classes for name in (earlier, later))
        if asked == "reset" or len(old) != len(new):
            return "reset"
        places = {name: place for place, name in enumerate(old)}
        if moved := [name for place, name in enumerate(new) if places.get(name, place) != place]:
            why = f"a kept one would take '{moved[0]}' for another class"
            self.warnings[f"The head is reset between {earlier} and {later}, since {why}."] = None
            return "reset"
        return "keep"

    def _spec(self, model: str, seed: int, step: Step, before: tuple[str, ...]) -> StageSpec:
        recipes = [self._study.recipe.resolved(dataset=name, model=model) for name in step.datasets]
        data = tuple(
            data_spec(self._datasets[name], recipe)
            for name, recipe in zip(step.datasets, recipes, strict=True)
        )
        recipe, needs = recipes[-1], self._add(model, seed, step.steps_of)[-1:]
        pretrained = not before and recipe.pretrained and model.startswith(TIMM)
        head = None
        if before:
            earlier = self.stages[before[-1]].datasets[-1]
            head = "keep" if needs else self._head(recipe.head, earlier, step.datasets[-1])
        if recipe.freeze_epochs >= recipe.epochs:
            self.warnings["freeze_epochs is no less than epochs, so a frozen stage trains only its head."] = (
                None
            )
        shrink, perturb = (recipe.shrink, recipe.perturb) if before else (1.0, 0.0)
        # Freezing random weights would only handicap the baseline.
        own = self._study.recipe.by_model.get(model)
        freezes = (not needs) if before else pretrained or (own is not None and own.freeze_epochs is not None)
        return StageSpec(
            arithmetic=ARITHMETIC,
            model=model,
            model_fingerprint=self._models[model],
            seed=seed,
            datasets=data,
            init_from=before[-1] if before else None,
            needs=needs,
            budget=Budget(steps_of=needs) if needs else Budget(epochs=recipe.epochs),
            settings=Settings(
                batch_size=recipe.batch_size,
                learning_rate=recipe.learning_rate,
                # Patience that the epochs cannot use up does not act on the stage.
                patience=recipe.patience if recipe.patience < recipe.epochs - 1 and not needs else 0,
                metric=recipe.metric,
                precision=recipe.precision,
                head=head,
                pretrained=pretrained,
                freeze_epochs=recipe.freeze_epochs if freezes else 0,
                shrink=shrink,
                perturb=perturb,
                depth=len(before),
                pace=_pace(step, recipe),
            ),
        )


def _pace(step: Step, recipe: Recipe) -> Pace | None:
    if step.pace is None:
        return None
    grading = None if step.pace == "random" else GRADING
    return Pace(order=step.pace, start=recipe.pace_start, share=recipe.pace_share, grading=grading)
