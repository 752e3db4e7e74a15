"""Which files of stored scores a study reads, once the data set, model and seed are filled into their paths."""

from collections.abc import Iterator

from attriflow.methods.stored.config import filled
from attriflow.study.config.study import MethodChoice, Study


def runs_of(study: Study, choice: MethodChoice) -> Iterator[tuple[str, str, int]]:
    """Each data set, model and seed on which the config asks for this method."""
    for name, model in study.models.items():
        for dataset in filter(choice.runs_on, model.datasets or study.datasets):
            for seed in study.seeds_of_model(name)[: choice.max_seeds]:
                yield dataset, name, seed


def shared_scores(study: Study) -> list[str]:
    """A warning for each method that reads one file of stored scores for several models or seeds."""
    warnings = []
    for choice in study.methods:
        for path in choice.paths().values():
            runs = list(runs_of(study, choice))
            if len({(dataset, filled(path, dataset, model, seed)) for dataset, model, seed in runs}) < len(runs):
                warnings.append(
                    f"'{choice.label}' reads the same scores for several models or seeds, so they are also judged on "
                    "models that they were not made for. Put {model} and {seed} into its 'path'."
                )
    return list(dict.fromkeys(warnings))
