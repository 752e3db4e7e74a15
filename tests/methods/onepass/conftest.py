from functools import cache

import pytest
import tiny

import attriflow


@pytest.fixture(scope="session")
def two_layers():
    """Builds a fresh classifier of two layers in float64. It is made in memory, which is quicker than `load`."""
    tokenizer = cache(tiny.family_tokenizer)

    def build(family, head=False):
        prompted = {} if head or family in tiny.ENCODERS else {"prompt": tiny.PROMPT, "labels": tiny.LABELS}
        model = tiny.text_model(family, head, num_hidden_layers=2).double().requires_grad_(False)
        return attriflow.load_text_classifier(model, tokenizer=tokenizer(family), **prompted)

    return build
