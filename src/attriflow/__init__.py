"""Attribution methods for classifiers and language models, and the studies that compare them.

The names in `__all__` are the public interface. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from attriflow.errors import AttriflowError

if TYPE_CHECKING:
    from attriflow.evaluation.call import evaluate
    from attriflow.methods.explanation import Explanation
    from attriflow.methods.onepass.engine import decompose
    from attriflow.methods.registry import register_method
    from attriflow.metrics.registry import register_metric
    from attriflow.models.loading.image import load_image_classifier
    from attriflow.results.study import load_study
    from attriflow.tasks.explain import explain
    from attriflow.tasks.loaders import load_language_model, load_model, load_text_classifier

__version__ = "0.4.0"
__all__ = [
    "AttriflowError",
    "Explanation",
    "decompose",
    "evaluate",
    "explain",
    "load_image_classifier",
    "load_language_model",
    "load_model",
    "load_study",
    "load_text_classifier",
    "register_method",
    "register_metric",
]

# Loaded on first use, so that importing the package costs no torch.
_HOMES = {
    "Explanation": "methods.explanation",
    "decompose": "methods.onepass.engine",
    "evaluate": "evaluation.call",
    "explain": "tasks.explain",
    "load_image_classifier": "models.loading.image",
    "load_language_model": "tasks.loaders",
    "load_model": "tasks.loaders",
    "load_study": "results.study",
    "load_text_classifier": "tasks.loaders",
    "register_method": "methods.registry",
    "register_metric": "metrics.registry",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'attriflow' has no attribute {name!r}")
    return getattr(import_module(f"attriflow.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
