"""How the FunnyBirds benchmark runs its models."""

from attriflow.models.image import ImageClassifier
from attriflow.models.image_loading import use_raw_pixels

_GRADCAM_LAYERS = {"ResNet": "layer4", "VGG": "features"}


def adapt(classifier: ImageClassifier) -> None:
    """Give the classifier raw pixels, and the benchmark's own layer for Grad-CAM."""
    use_raw_pixels(classifier)
    classifier.gradcam_layer = _GRADCAM_LAYERS.get(type(classifier.model).__name__)
