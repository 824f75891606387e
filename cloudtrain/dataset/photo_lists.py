"""The split that a source already has, from its folders or its lists of photos."""

import posixpath

from cloudtrain.dataset.folder import Folder, stem
from cloudtrain.dataset.model import BadInputError, Photo
from cloudtrain.dataset.split import side_of
from cloudtrain.errors import UsageError
from cloudtrain.transfer.names import fold

_LARGEST = 256 << 20
# In rising order of precedence: scripts that make these often list a photo twice.
_LISTS = {"test.txt": "test", "train.txt": "train", "valid.txt": "val", "val.txt": "val"}


def is_photo_list(path: str) -> bool:
    path = path.lower()
    return posixpath.basename(path) in (*_LISTS, "trainval.txt") or "imagesets/" in path


def given_sides(folder: Folder, photos: list[Photo], *, by_name: bool) -> dict[str, str | None]:
    """Each photo's side, if it has one. With `by_name`, an annotation file's name can tell."""
    listed = _listed(folder)
    return {
        photo.image: side_of(photo.annotation, by_name=by_name)
        or side_of(photo.image)
        or listed.get(stem(photo.image))
        for photo in photos
    }


def _listed(folder: Folder) -> dict[str, str]:
    files = [path for path in folder.files if is_photo_list(path)]
    # VOC has further lists, for segmentation and other tasks.
    files = [path for path in files if "imagesets/main/" in path.lower()] or files
    sides = {}
    for name, side in _LISTS.items():
        for path in (path for path in files if posixpath.basename(path).lower() == name):
            try:
                lines = folder.lines(path, _LARGEST)
            except BadInputError as error:
                raise UsageError(str(error.problem(str(folder.root / path)))) from error
            for line in lines:
                photo = posixpath.basename(line.strip().replace("\\", "/"))
                sides[fold(photo)] = sides[stem(photo)] = side
    return sides
