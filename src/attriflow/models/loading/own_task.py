# SHIM
from attriflow.models.loading.task_detection import (  # noqa: F401
    reads_sound_or_pictures,
    refuse_another_task,
    sees_ahead,
    task_in_memory,
    task_of_checkpoint,
    writes_text,
)
