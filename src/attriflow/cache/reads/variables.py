"""The environment variables that a job's plug-ins have read. A change to any of them makes the result out of date.

A secret does not count, since a new key gives the same results. Nor does a variable that describes the machine or the
session, since it would make the study run again from each new shell.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

from attriflow.cache.reads.hooks import listening_for_variables
from attriflow.files import sha256_json
from attriflow.secret_names import is_secret

Variables = dict[str, str | None]
"""The hash of each environment variable's value, by its name. A variable that was not set has None."""
AT_LAUNCH = "ATTRIFLOW_VARIABLES"
"""The environment variable that passes to each job, as JSON, the hashes of the variables that the study was started
with."""
_OF_THE_MACHINE = (
    "SLURM* SBATCH_* SRUN_* PBS_* LSB_* SGE_* OMPI_* PMI* RANK LOCAL_RANK WORLD_SIZE MASTER_ADDR MASTER_PORT "
    "CUDA_* NVIDIA_* NCCL_* *_VISIBLE_DEVICES CUBLAS_* *_NUM_THREADS VECLIB_* OMP_* KMP_* GLIBC_TUNABLES "
    "TMP TEMP *TMPDIR *TEMPDIR XDG_* HOME USER LOGNAME HOST HOSTNAME PWD OLDPWD SHELL SHLVL _ PATH LD_* "
    "TERM* COLUMNS LINES DISPLAY SSH_* TMUX* STY HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY VIRTUAL_ENV CONDA_* "
    "PYTHON* HF_HOME HF_HUB_* TOKENIZERS_PARALLELISM USE_HUB_KERNELS ATTRIFLOW_* SNAKEMAKE_* MLFLOW_*"
).split()


def note_launch() -> None:
    """Note the environment variables that the study starts with, so that jobs can ignore those that a node sets."""
    hashes = {name: _hash(name, value) for name, value in os.environ.items() if _counts(name, value)}
    os.environ[AT_LAUNCH] = json.dumps(hashes)


@contextmanager
def noting_variables() -> Iterator[Callable[[], Variables]]:
    """Yield a function that gives `{name: hash}` of the environment variables that plug-ins have so far read in the
    block."""
    names: set[str] = set()
    at_start = dict(os.environ)
    at_launch = json.loads(at_start[AT_LAUNCH]) if AT_LAUNCH in at_start else None

    def read_so_far() -> Variables:
        variables: Variables = {}
        for name in sorted(names):
            value = at_start.get(name)
            is_overwritten = value not in (None, os.environ.get(name))
            is_from_the_node = at_launch is not None and at_launch.get(name) != _hash(name, value)
            if _counts(name, value) and not is_overwritten and not is_from_the_node:
                variables[name] = _hash(name, value)
        return variables

    with listening_for_variables(names.add):
        yield read_so_far


def changed_variable(variables: Variables) -> str | None:
    """Say which of these environment variables no longer has the noted value. None if all still have."""
    for name, before in variables.items():
        today = _hash(name, os.environ.get(name))
        if today == before:
            continue
        if today is None:
            return f"the environment variable {name}, which it reads, is no longer set"
        return f"the environment variable {name}, which it reads, {'is now set' if before is None else 'has changed'}"
    return None


def _counts(name: str, value: str | None) -> bool:
    return not is_secret(name, value) and not any(fnmatchcase(name.upper(), pattern) for pattern in _OF_THE_MACHINE)


def _hash(name: str, value: str | None) -> str | None:
    return None if value is None else sha256_json([name, value])[:16]
