"""Writing a file whole or not at all."""

from attriflow.files import atomic_path


def test_two_writers_in_one_process_do_not_share_a_scratch_file(tmp_path):
    """SLURM's jobs are submitted from several threads, each of which may write the run's record."""
    path = tmp_path / "launch.json"
    with atomic_path(path) as slower, atomic_path(path) as faster:
        slower.write_text("slower")
        faster.write_text("faster")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("launch.json", "slower")]
