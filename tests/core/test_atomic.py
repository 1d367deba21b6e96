import pytest

from skyspeck.core.atomic import atomic, write_text
from skyspeck.core.errors import OutputError


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "out.csv"
    target.write_text("old")
    with pytest.raises(OutputError, match=r"out\.csv.*No space"), atomic(target, overwrite=True) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


def test_nothing_is_replaced_unasked(tmp_path):
    (tmp_path / "out.dbf").write_text("old")
    with pytest.raises(OutputError, match="already exists"), atomic(tmp_path / "out.shp") as draft:
        draft.write_text("new")
        draft.with_suffix(".dbf").write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_with_files_is_never_replaced(tmp_path):
    (tmp_path / "keep.txt").write_text("mine")
    with pytest.raises(OutputError, match="already holds files"):
        write_text(tmp_path, "text", overwrite=True)
