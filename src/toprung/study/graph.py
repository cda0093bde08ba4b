"""A study as a graph of stages. Equal specs have one id, so what regimes share is trained once."""

from collections.abc import Mapping
from itertools import product

from toprung.datasets.locate import Dataset
from toprung.errors import InputError
from toprung.models import TIMM
from toprung.store.plan import DatasetChain, PlannedStage, Run
from toprung.store.spec import ARITHMETIC, GRADING, Budget, Pace, Settings, StageSpec
from toprung.study.data import data_spec
from toprung.study.regimes import Chain, StageTemplate
from toprung.study.schema import MAX_STAGES, Head, Recipe, Study


class StageGraph:
    """The stages, runs and dataset chains of a plan: each regime's chains, for every model and seed."""

    def __init__(
        self,
        study: Study,
        chains: Mapping[str, list[Chain]],
        datasets: Mapping[str, Dataset],
        fingerprints: Mapping[str, str | None],
    ) -> None:
        """`chains` are by regime, `datasets` by name, and `fingerprints` by the name of each model."""
        self._study, self._datasets, self._fingerprints = study, datasets, fingerprints
        self.stages: dict[str, PlannedStage] = {}
        self.runs: list[Run] = []
        self.ladders: list[DatasetChain] = []
        self.warnings: list[str] = []  # with repeats
        named = [(regime, chain) for regime, found in chains.items() for chain in found]
        count = len(fingerprints) * len(study.seeds) * sum(len(chain) for _, chain in named)
        if count > MAX_STAGES:
            raise InputError(
                f"The study has about {count:,} stages, past the limit of {MAX_STAGES:,}. "
                "Split it into studies with fewer models or seeds."
            )
        for model, (regime, chain), seed in product(fingerprints, named, study.seeds):
            ids, names = self._add(model, seed, chain), tuple(stage.datasets[-1] for stage in chain)
            self.runs += [
                Run(model=model, regime=regime, dataset=names[place], seed=seed, chain=ids[: place + 1])
                for place, stage in enumerate(chain)
                if stage.scored
            ]
            if len(set(names)) > 1:
                self.ladders.append(
                    DatasetChain(model=model, regime=regime, seed=seed, datasets=names, chain=ids)
                )

    def _add(self, model: str, seed: int, chain: Chain) -> tuple[str, ...]:
        """Add those of the chain's stages that are new, and return the ids of all."""
        ids: tuple[str, ...] = ()
        for depth, stage in enumerate(chain):
            spec = self._spec(model, seed, stage, ids)
            ids += (spec.id,)
            path = stage.label or " > ".join(" + ".join(each.datasets) for each in chain[: depth + 1])
            label = f"{model}, {path}, seed {seed}"
            self.stages.setdefault(ids[-1], PlannedStage(spec=spec, datasets=stage.datasets, label=label))
        return ids

    def _spec(self, model: str, seed: int, stage: StageTemplate, before: tuple[str, ...]) -> StageSpec:
        """The spec of a stage that follows the stages `before`. A key that cannot act keeps its default."""
        recipes = [self._study.recipe.resolved(dataset=name, model=model) for name in stage.datasets]
        data = tuple(
            data_spec(self._datasets[name], recipe)
            for name, recipe in zip(stage.datasets, recipes, strict=True)
        )
        recipe, steps_of = recipes[-1], self._add(model, seed, stage.steps_of)[-1:]
        if recipe.freeze_epochs >= recipe.epochs:
            self.warnings.append("freeze_epochs is at least epochs, so a frozen stage trains only its head.")
        if before:
            earlier = self.stages[before[-1]].datasets[-1]
            head = "keep" if steps_of else self._head(recipe.head, earlier, stage.datasets[-1])
            pretrained, freezes = False, not steps_of
        else:
            head, pretrained = None, recipe.pretrained and model.startswith(TIMM)
            # Freezing random weights would only handicap the baseline.
            own = self._study.recipe.by_model.get(model)
            freezes = pretrained or (own is not None and own.freeze_epochs is not None)
        can_stop_early = recipe.patience < recipe.epochs - 1 and not steps_of
        return StageSpec(
            arithmetic=ARITHMETIC,
            model=model,
            model_fingerprint=self._fingerprints[model],
            seed=seed,
            datasets=data,
            init_from=before[-1] if before else None,
            needs=steps_of,
            budget=Budget(steps_of=steps_of) if steps_of else Budget(epochs=recipe.epochs),
            settings=Settings(
                batch_size=recipe.batch_size,
                learning_rate=recipe.learning_rate,
                patience=recipe.patience if can_stop_early else 0,
                metric=recipe.metric,
                precision=recipe.precision,
                head=head,
                pretrained=pretrained,
                freeze_epochs=recipe.freeze_epochs if freezes else 0,
                shrink=recipe.shrink if before else 1.0,
                perturb=recipe.perturb if before else 0.0,
                depth=len(before),
                pace=_pace(stage, recipe),
            ),
        )

    def _head(self, asked: Head, earlier: str, later: str) -> Head:
        """Whether the head carries over between two datasets: only if asked, and if their classes line up."""
        old, new = (self._datasets[name].data.classes for name in (earlier, later))
        if asked == "reset" or len(old) != len(new):
            return "reset"
        places = {name: place for place, name in enumerate(old)}
        if moved := [name for place, name in enumerate(new) if places.get(name, place) != place]:
            self.warnings.append(
                f"The head is reset between {earlier} and {later}, "
                f"since the class '{moved[0]}' has a different index in each."
            )
            return "reset"
        return "keep"


def _pace(stage: StageTemplate, recipe: Recipe) -> Pace | None:
    if stage.pace is None:
        return None
    grading = None if stage.pace == "random" else GRADING
    return Pace(order=stage.pace, start=recipe.pace_start, share=recipe.pace_share, grading=grading)
