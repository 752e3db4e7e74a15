"""Jobs that explain or evaluate hash the code that they import, so an edit to a reader must not reach them."""

import subprocess
import sys

USED_BY_EVERY_JOB = """
import importlib, pkgutil, sys
from attriflow.data import classes, config, records, registry, resemblance, stored_splits, text
from attriflow.data.readers import images
from attriflow.data.references import rationales
for module in pkgutil.iter_modules(text.__path__):
    importlib.import_module(f"{text.__name__}.{module.name}")
print(*sys.modules)
"""


def test_the_modules_for_stored_examples_import_no_reader_of_tables_or_text_files():
    imported = subprocess.check_output([sys.executable, "-c", USED_BY_EVERY_JOB], text=True).split()
    assert "attriflow.data.text.words" in imported
    assert not {"attriflow.data.readers.tables", "attriflow.data.readers.textfile"} & set(imported)
