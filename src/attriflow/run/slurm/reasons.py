"""What SLURM's reasons for refusing or holding a job mean for a run, and what the user can do about them.

The names are those of SLURM's page "Job Reason Codes". A limit belongs to a partition, to a quality of service (QOS),
or to an association, which is one user's use of one account.
"""

import re

from attriflow.run.slurm.settings import FILE

# InvalidAccount and InvalidQOS are left out: `sbatch` refuses such a job, so later they can be a passing state.
_OF_ONE_JOB = re.compile(
    r"\b((QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+|PartitionTimeLimit|(QOS|Account)NotAllowed|BadConstraints)\b"
)
_FULL_QUEUE = re.compile(r"\b(QOS|Assoc|Max)\w*SubmitJob\w+")
_OF_TIME = re.compile("WallDuration|MinutesPerJob|TimeLimit|time limit is invalid")
_ANY_LIMIT = re.compile(r"\b(QOS|Assoc|Max|Partition|Invalid|Account)[A-Z]\w*")
_REMEDIES = (
    (_FULL_QUEUE, "Set 'jobs' in {} to the number of jobs that you may have in the queue, or check 'account' there."),
    (
        _OF_TIME,
        "Set 'max_runtime' in {} to the minutes that one job may take, and lower any longer time under 'rules' there.",
    ),
    (re.compile("BadConstraints|Invalid feature"), "Correct 'constraint' in {}."),
    (re.compile("QOSMin|NotAllowed|Invalid qos"), "Choose another 'qos', 'account' or partition in {}."),
    (_OF_ONE_JOB, "Ask for less under 'rules' in {}, choose another 'qos' there, or lower the study's 'threads'."),
)


def never_clears(text: str) -> bool:
    """Whether SLURM's reason says that the job's own request breaks a limit, so that no wait can help."""
    return bool(_OF_ONE_JOB.search(text))


def is_full_queue(text: str) -> bool:
    """Whether SLURM's reason says that too many jobs are in its queue already."""
    return bool(_FULL_QUEUE.search(text))


def is_about_time(text: str) -> bool:
    """Whether SLURM's reason says that the job asks for too much time."""
    return bool(_OF_TIME.search(text))


def is_limit(text: str) -> bool:
    """Whether SLURM's reason names any limit, as opposed to the ordinary wait for a free node."""
    return bool(_ANY_LIMIT.search(text)) or never_clears(text)


def remedy(text: str) -> str | None:
    """The sentence that says what to change in `cluster.yaml`, or None if SLURM's reason is not one that we know."""
    return next((advice.format(FILE.resolve()) for pattern, advice in _REMEDIES if pattern.search(text)), None)
