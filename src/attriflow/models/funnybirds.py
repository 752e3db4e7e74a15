"""Setting up an image classifier as the FunnyBirds benchmark runs its models."""

from attriflow.models.loading.image import use_raw_pixels
from attriflow.models.running.image_classifier import ImageClassifier

_GRADCAM_LAYERS = {"ResNet": "layer4", "VGG": "features"}


def adapt(classifier: ImageClassifier) -> None:
    """Set the classifier up as FunnyBirds does: pixels in [0, 1] without cropping or normalising, and the benchmark's
    own layer and upsampling for Grad-CAM."""
    use_raw_pixels(classifier)
    classifier.gradcam_layer = _GRADCAM_LAYERS.get(type(classifier.model).__name__)
    classifier.gradcam_upsampling = "nearest"
