"""The checks on one pipeline.config, which gather its mistakes and the edits for its copy."""

import posixpath
import re
from collections.abc import Callable
from functools import partial

from cloudtrain.basics.spelling import nearest
from cloudtrain.detection import textformat
from cloudtrain.detection.adopt import written_for_tf1
from cloudtrain.detection.fine_tune import Kind, locate_checkpoint, read_kind
from cloudtrain.detection.label_map import Label, read_label_map
from cloudtrain.detection.paths import PathError, Places, is_within
from cloudtrain.detection.record_paths import locate_records, plain_files
from cloudtrain.detection.textformat import Field, quote
from cloudtrain.errors import UsageError

_READERS = ("train_input_reader", "eval_input_reader")
_SECTIONS = ("model", "train_config", "eval_config", "graph_rewriter", *_READERS)
_MODELS = ("ssd", "faster_rcnn", "center_net", "experimental_model")
_CHECKPOINT_TYPES = ("detection", "classification", "full")
_URL = re.compile(r"[a-z][a-z\d]+://")


class Review:
    def __init__(self, config: Field, source: str, places: Places, copies: str) -> None:
        self._config, self._source, self._places, self._copies = config, source, places, copies
        self._edits: dict[tuple[int, int], str] = {}
        self._num_classes: Field | None = None
        self.mistakes: list[str] = []
        self.notes: list[str] = []
        self.files: dict[str, str] = {}

    def rewritten(self, text: str) -> str:
        pieces: list[str] = []
        position = 0
        for (start, end), value in sorted(self._edits.items()):
            pieces += text[position:start], value
            position = end
        return "".join(pieces) + text[position:]

    def check_model(self) -> None:
        for section in self._config.children:
            if section.name not in _SECTIONS:
                advice = nearest(section.name, _SECTIONS)
                self._refuse(section, f"`{section.name}` is not a section. {advice}")
        kind = next((name for name in _MODELS if self._config.get("model", name)), None)
        if not kind:
            self._refuse(self._config, "there is no model. Add one, as in model { ssd { ... } }.")
        elif kind != "experimental_model":
            count = self._single("model", kind, "num_classes")
            if count and not count.quoted and re.fullmatch(r"[1-9]\d{0,8}", count.raw):
                self._num_classes = count
            else:
                where = count or self._config.all("model", kind)[0]
                self._refuse(where, "write the number of classes here, as in num_classes: 2.")

    def map_label_maps(self) -> None:
        found: dict[str, list[Field]] = {}
        for reader in _READERS:
            for field in self._config.all(reader, "label_map_path"):
                if path := self._map(field, self._locate_label_map):
                    found.setdefault(path, []).append(field)
        for field in self._config.all("model", "center_net", "keypoint_label_map_path"):
            self._map(field, self._locate_label_map)
        classes = {}
        for path, fields in found.items():
            if labels := self._read_label_map(path, fields):
                classes[path] = {label.id: label.name for label in labels}
        for path, names in classes.items():
            first = next(iter(classes))
            if names != classes[first]:
                message = f"{path} and {first} have different classes. Use one for both."
                self._refuse(found[path][0], message)
            elif path == first and (count := self._num_classes) and int(count.raw) != max(names):
                # The ids may have gaps, as COCO's do.
                self._refuse(
                    count,
                    f"num_classes is {count.raw}, but the label map {path} has ids up to "
                    f"{max(names)}. Write num_classes: {max(names)}.",
                )

    def map_records(self, *, required: bool) -> None:
        for reader in _READERS:
            training = reader == "train_input_reader"
            fields = self._config.all(reader, "tf_record_input_reader", "input_path")
            for field in fields:
                locate = partial(locate_records, self._places, training=training)
                self._map(field, locate, required=required)
            is_external = self._config.get(reader, "external_input_reader")
            if required and training and not is_external and not any(f.path for f in fields):
                self._refuse(
                    self._config.get(reader) or self._config,
                    f"there are no records to train on. In `{reader}`, write "
                    'tf_record_input_reader { input_path: "data/train-*.tfrecord" }.',
                )

    def map_checkpoint(self, model_dir: str, *, required: bool) -> None:
        field = self._single("train_config", "fine_tune_checkpoint")
        kind_field = self._single("train_config", "fine_tune_checkpoint_type")
        version = self._single("train_config", "fine_tune_checkpoint_version")
        if kind_field:
            self._edit(kind_field, quote(kind_field.raw.strip().lower()))
        if version:
            self._edit(version, version.raw.upper())
        if not field or not field.path:
            return
        locate = partial(locate_checkpoint, self._places, model_dir=model_dir)
        prefix = self._map(field, locate, required=required)
        if not required:
            return
        kind = None
        try:
            kind = read_kind(self._places, prefix) if prefix else None
        except PathError as error:
            self._refuse(field, f"{field.name} {quote(field.path)} {error}")
        self._check_generation(field, version, kind)
        self._check_checkpoint_type(kind_field or field, kind)

    def map_results(self, outputs: str) -> None:
        """Evaluation's own files go where they are brought back from."""

        def locate(path: str) -> str:
            path = posixpath.normpath(path)
            return path if is_within(path, outputs) else f"{outputs}/{posixpath.basename(path)}"

        for name in ("export_path", "visualization_export_dir"):
            for field in self._config.all("eval_config", name):
                self._map(field, locate)

    def _check_generation(self, field: Field, version: Field | None, kind: Kind | None) -> None:
        is_tf1 = written_for_tf1(self._config)
        if is_tf1 is False and not (version and version.raw.upper() in ("V2", "2")):
            self._refuse(
                version or field,
                "a TensorFlow 2 model can't load a V1 checkpoint, which is the default. "
                "Write fine_tune_checkpoint_version: V2.",
            )
        if kind and is_tf1 is not None and kind.is_tf1 != is_tf1:
            ours, theirs = (1, 2) if is_tf1 else (2, 1)
            self._refuse(
                field,
                f"the checkpoint is from TensorFlow {theirs}, but the model is for TensorFlow "
                f"{ours}. Use a checkpoint from the TF{ours} model zoo.",
            )

    def _check_checkpoint_type(self, where: Field, kind: Kind | None) -> None:
        stated = where.raw.strip().lower() if where.name == "fine_tune_checkpoint_type" else ""
        older = self._config.get("train_config", "from_detection_checkpoint")
        default = "detection" if older and older.raw.lower() in ("true", "t", "1") else None
        taken = stated or default or "classification"
        if taken not in _CHECKPOINT_TYPES:
            self._refuse(where, f"{where.name} is {stated!r}. {nearest(stated, _CHECKPOINT_TYPES)}")
        elif kind and kind.is_detector == (taken == "classification"):
            right = "detection" if kind.is_detector else "classification"
            self._refuse(
                where,
                f'this is a {right} checkpoint, but it would be loaded as "{taken}". '
                f'Write fine_tune_checkpoint_type: "{right}".',
            )
        elif not kind and taken == "classification":
            self._note(
                where,
                'the checkpoint is loaded as "classification". If it is a detector from the model '
                'zoo, write fine_tune_checkpoint_type: "detection".',
            )

    def _locate_label_map(self, path: str) -> str:
        def is_likely(file: str) -> bool:
            try:
                return file.lower().endswith(".pbtxt") and (
                    "label" in file.lower() or bool(read_label_map(self._places.root / file, file))
                )
            except UsageError:
                return False

        found = self._places.locate(path, plain_files, is_likely)
        if found not in self._places.uploaded and not self._places.is_provided(found):
            raise PathError("is a pattern. Write the name of one file.")
        return found

    def _read_label_map(self, path: str, fields: list[Field]) -> list[Label]:
        file = self._places.root / path
        try:
            labels = read_label_map(file, path)
        except UsageError as error:
            self.mistakes.append(str(error))
            return []
        if not labels:
            self.mistakes.append(f'{path} has no classes. Add item {{ id: 1 name: "cat" }}.')
        text = textformat.read(file, path)
        # Protobuf copes with CRLF, but not with a byte-order mark.
        if file.read_bytes().replace(b"\r\n", b"\n") != text.encode():
            copy = f"{self._copies}/label_map{len(self.files) or ''}.pbtxt"
            self.files[copy] = text
            for field in fields:
                self._edit(field, quote(copy))
        return labels

    def _map(
        self, field: Field, locate: Callable[[str], str], *, required: bool = True
    ) -> str | None:
        """Point the field at its file. Returns the path if that is a file on this computer."""
        typed = field.path
        if not typed:
            return None
        if _URL.match(typed):
            self._note(field, f"{field.name} {typed} is not checked; TensorFlow reads it itself.")
            return None
        try:
            if len(typed) > 4096 or "\0" in typed:
                raise PathError("is not a path. Write the file's path from the project folder.")
            path = locate(typed)
        except PathError as error:
            if required:
                self._refuse(field, f"{field.name} {quote(typed[:300])} {error}")
            self._edit(field, quote(typed))
            return None
        self._edit(field, quote(path))
        if path != field.text:
            self._note(field, f"{field.name} {quote(typed)} is taken as {quote(path)}.")
        return None if self._places.is_provided(path) else path

    def _single(self, *names: str) -> Field | None:
        if not (fields := self._config.all(*names)):
            return None
        *earlier, last = fields
        for field in earlier:
            if field.raw != last.raw:
                self._refuse(last, f"`{last.name}` is also set on line {field.line}. Keep one.")
        return last

    def _edit(self, field: Field, value: str) -> None:
        self._edits[field.start, field.end] = value

    def _refuse(self, field: Field, message: str) -> None:
        self.mistakes.append(f"{self._source}:{field.line}: {message}")

    def _note(self, field: Field, message: str) -> None:
        self.notes.append(f"{self._source}:{field.line}: {message}")
