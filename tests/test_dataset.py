import dataclasses
import io
import json
import os
import struct
import subprocess
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from cloudtrain.checkpoints import protobuf
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.dataset import conversion, convert
from cloudtrain.dataset.sample import write_sample_photos
from cloudtrain.errors import CloudtrainError, UsageError
from tests.real_frameworks import tensorflow_python

BOX = (10, 20, 40, 40)
FRACTIONS = pytest.approx([0.1, 0.25, 0.4, 0.5], abs=1e-5)
YOLO_BOX = "0.25 0.375 0.3 0.25"


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(file)
    else:
        file.write_bytes(content.encode() if isinstance(content, str) else content)


def picture():
    image = Image.new("RGB", (100, 80))
    image.paste("white", BOX)
    return image


def xml(*objects, size=(100, 80), filename="stale.jpg"):
    lines = [
        f"<annotation><filename>{filename}</filename><path>C:\\old\\{filename}</path>",
        "<size><width>{}</width><height>{}</height></size>".format(*size),
    ]
    for name, box in objects:
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
        lines.append(f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>")
    return "\n".join([*lines, "</annotation>\n"])


def add(folder, name, *objects, **details):
    put(folder / f"{name}.jpg", picture())
    put(folder / f"{name}.xml", xml(*(objects or [("cat", BOX)]), **details))


def fields(data):
    reader = Reader.of(data, "record")
    while reader.left:
        assert reader.varint() & 7 == protobuf.DELIMITED
        yield reader.take(reader.varint())


def read(out, side="*"):
    """Each photo's features by its name, as lists of bytes."""
    photos = {}
    for shard in sorted(out.glob(f"{side}-*.tfrecord")):
        reader = Reader.of(shard.read_bytes(), "shard")
        while reader.left:
            length = struct.unpack("<Q4x", reader.take(12))[0]
            (features,) = fields(reader.take(length + 4)[:-4])
            pairs = (fields(entry) for entry in fields(features))
            photo = {key.decode(): list(fields(*fields(value))) for key, value in pairs}
            photos[photo["image/filename"][0].decode()] = photo
    return photos


def corners(photo):
    packed = (photo[f"image/object/bbox/{name}"][0] for name in ("xmin", "ymin", "xmax", "ymax"))
    return [struct.unpack_from("<f", values)[0] for values in packed]


def decoded(photo):
    return Image.open(io.BytesIO(photo["image/encoded"][0]), formats=["JPEG"])


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def source(tmp_path):
    for name in "ab":
        add(tmp_path / "photos", name)
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "data"


def test_the_files_are_named_in_full(source, out, monkeypatch):
    monkeypatch.chdir(out.parent)
    assert sorted(convert(source, Path(out.name)).files) == sorted(map(str, out.iterdir()))


def test_a_misspelt_format_gets_the_nearest(source, out):
    with pytest.raises(UsageError, match="Did you mean `coco`"):
        convert(source, out, format="cocco")


def test_two_photos_fill_both_sides_and_are_not_encoded_again(source, out):
    result = json.loads(json.dumps(dataclasses.asdict(convert(source, out))))
    assert result["train"] == result["val"] == {"images": 1, "boxes": 1}
    assert (result["format"], result["labels"], result["problems"]) == ("voc", {"cat": 1}, [])
    assert sorted(result["files"]) == sorted(map(str, out.iterdir()))
    assert read(out)["a.jpg"]["image/encoded"] == [(source / "a.jpg").read_bytes()]
    assert corners(read(out)["a.jpg"]) == FRACTIONS


@pytest.mark.parametrize("given", [".", "Annotations"])
def test_the_voc_layout_with_its_lists(tmp_path, out, given):
    source = tmp_path / "VOC2012"
    for name in "abc":
        put(source / f"JPEGImages/{name.upper()}.JPG", picture())
        put(source / f"SegmentationClass/{name}.png", picture())
        text = xml(("cat", BOX), size=(0, 0)).replace("\n", "\r\n")
        put(source / f"Annotations/{name}.xml", text.encode("utf-8-sig"))
    put(source / "Annotations/._a.xml", b"\0\5")
    put(source / "ImageSets/Main/train.txt", "a\r\n")
    put(source / "ImageSets/Main/val.txt", "b\r\nc\r\n")
    assert convert(source / given, out).problems == []
    assert list(read(out, "train")) == ["JPEGImages/A.JPG"]
    assert corners(read(out)["JPEGImages/B.JPG"]) == FRACTIONS


def coco(*names):
    return {
        "images": [{"id": i, "file_name": name} for i, name in enumerate(names)],
        "categories": [{"id": 90, "name": "dog"}, {"id": 7, "name": "cat"}],
        "annotations": [
            {"id": i, "image_id": i, "category_id": 90, "bbox": [10, 20, 30, 20], "iscrowd": i}
            for i in range(len(names))
        ],
    }


def test_coco_with_its_own_split(tmp_path, out):
    source = tmp_path / "coco"
    for side in ("train", "val"):
        document = coco("1.jpg", "D:\\export\\2.jpg")
        put(source / f"annotations/instances_{side}2017.json", json.dumps(document))
        put(source / f"annotations/captions_{side}2017.json", "{}")
        for name in "12":
            put(source / f"{side}2017/{name}.jpg", picture())
    assert convert(source, out).labels == {"cat": 1, "dog": 2}
    photos = read(out, "val")
    assert sorted(photos) == ["val2017/1.jpg", "val2017/2.jpg"]
    assert corners(photos["val2017/1.jpg"]) == FRACTIONS
    assert photos["val2017/2.jpg"]["image/object/is_crowd"] == [b"\1"]
    convert(source / "annotations/instances_train2017.json", out)
    assert sorted(read(out)) == ["train2017/1.jpg", "train2017/2.jpg"]


def test_coco_mistakes_are_named(source, out):
    document = coco("a.jpg", "b.jpg", "gone.jpg")
    document["annotations"][0]["category_id"] = 3
    put(source / "all.json", json.dumps(document))
    with pytest.raises(UsageError, match=r"voc and coco .* --format"):
        convert(source, out)
    with pytest.raises(UsageError, match=r"(?s)gone.jpg is missing.*0 of a.jpg: category_id 3"):
        convert(source, out, format="coco")


@pytest.mark.parametrize(
    ("names", "text", "photo", "boxes"),
    [
        ("classes.txt", "\ufeffcat\r\nno\r\n\r\n", "{}/1.jpg", "{}/1.txt"),
        ("obj.names", "cat\nno", "{}/images/1.png", "{}/labels/1.txt"),
        ("data.yaml", "names: [cat, no]", "images/{}/1.jpg", "labels/{}/1.txt"),
        ("data.yaml", "names:\n  1: no\n  0: cat", "{}/images/1.jpg", "{}/labels/1.txt"),
    ],
)
def test_yolo_layouts(tmp_path, out, names, text, photo, boxes):
    source = tmp_path / "yolo"
    put(source / names, text)
    put(source / "README.txt", "About these photos")
    outline = "1 .1 .25 .4 .3 .2 .5"
    for side, line in (("train", f"\ufeff1 {YOLO_BOX}\r\n"), ("valid", outline), ("test", "")):
        put(source / photo.format(side), picture())
        put(source / boxes.format(side), line)
    result = convert(source, out)
    assert (result.format, result.labels) == ("yolo", {"cat": 1, "no": 2})
    assert list(read(out, "val")) == [photo.format("valid")]
    assert [corners(each) for each in read(out).values()] == [FRACTIONS, FRACTIONS]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"1 {YOLO_BOX}", "class 1 has no name"),
        ("0 10 20 40 40", "look like pixels"),
        ("0 0,5 0,5 0,1 0,1", "'0,5'"),
        ("0 nan .5 .1 .1", "'nan'"),
        ("0 .5 .5", "no box"),
    ],
)
def test_bad_yolo_lines(source, out, line, cause):
    put(source / "classes.txt", "cat")
    put(source / "a.txt", f"0 {YOLO_BOX}\n{line}")
    with pytest.raises(UsageError, match=f"a.txt:2: .*{cause}"):
        convert(source, out, format="yolo")


def test_bad_input_stops_everything_unless_skipped(source, out):
    add(source, "boxes", ("cat", BOX), ("cat", (5, 5, 5, 9)), ("cat", (50, 5, 300, 9)))
    add(source, "only-bad", ("cat", (1, 1, "x", 9)))
    add(source, "cropped", size=(100, 100))
    add(source, "cut")
    noise = Image.effect_noise((100, 80), 50)
    put(source / "cut.jpg", noise)
    put(source / "cut.jpg", (source / "cut.jpg").read_bytes()[:-500])
    add(source, "gbk")
    put(source / "gbk.xml", xml(("狗", BOX)).encode("gbk"))
    add(source, "twin")
    put(source / "twin.png", picture())
    put(source / "lost.xml", xml(("cat", BOX)))
    put(source / "copy of a.xml", xml(("cat", BOX), filename="a.jpg"))
    with pytest.raises(UsageError, match="--skip-bad") as caught:
        convert(source, out)
    assert not out.exists()
    result = convert(source, out, skip_bad=True)
    skipped = [problem for problem in result.problems if problem.action == "skipped"]
    assert [(problem.file, problem.line) for problem in skipped] == [
        ("boxes.xml", 4),
        ("boxes.xml", 5),
        ("copy of a.xml", None),
        ("cropped.xml", None),
        ("cut.jpg", None),
        ("gbk.xml", 3),
        ("lost.xml", None),
        ("only-bad.xml", 3),
        ("twin.xml", None),
    ]
    assert all(str(problem) in str(caught.value) for problem in skipped)
    assert sorted(read(out)) == ["a.jpg", "b.jpg", "boxes.jpg"]


def test_safe_repairs_are_made_and_reported(source, out):
    add(source, "edge", ("cat", (-1, 0, 101, 80)))
    add(source, "swapped", ("cat", (40, 40, 10, 20)))
    add(source, "twice", ("cat", BOX), ("cat", BOX))
    add(source, "shrunk", ("cat", [2 * value for value in BOX]), size=(200, 160))
    add(source, "capital", (" Cat ", BOX))
    add(source, "renamed", filename="other.jpg")
    (source / "renamed.jpg").rename(source / "other.jpg")
    result = convert(source, out)
    assert [problem.action for problem in result.problems] == ["repaired"] * 5
    assert (result.labels, result.train.boxes + result.val.boxes) == ({"cat": 1}, 8)
    photos = read(out)
    assert corners(photos.pop("edge.jpg")) == [0, 0, 1, 1]
    assert all(corners(photo) == FRACTIONS for photo in photos.values())


@pytest.mark.parametrize("tool_turns", [True, False])
def test_boxes_stay_on_their_object_in_every_exif_orientation(source, out, tool_turns):
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        picture().save(source / f"{orientation}.jpg", exif=exif, quality=95)
        with Image.open(source / f"{orientation}.jpg") as stored:
            shown = ImageOps.exif_transpose(stored) if tool_turns else stored
            box = shown.point(lambda value: value > 128).getbbox()
        put(source / f"{orientation}.xml", xml(("cat", box), size=shown.size))
    convert(source, out)
    for name, photo in read(out).items():
        image = decoded(photo)
        assert image.size == ((80, 100) if name[0] in "5678" else (100, 80))
        assert not image.getexif()
        pixels = [round(v * side) for v, side in zip(corners(photo), image.size * 2, strict=True)]
        assert tuple(pixels) == image.point(lambda value: value > 128).getbbox()


def add_odd_photos(source):
    """Returns the colour that each should have."""
    palette = Image.new("P", (100, 80))
    palette.putpalette([200, 0, 0])
    photos = {
        "alpha.png": (Image.new("RGBA", (100, 80), (0, 0, 0, 0)), (255, 255, 255)),
        "palette.png": (palette, (200, 0, 0)),
        "deep.png": (Image.new("I;16", (100, 80), 0x4000), (64, 64, 64)),
        "big-endian.tif": (Image.new("I;16B", (100, 80), 0x4040), (64, 64, 64)),
        "cmyk.jpg": (Image.new("CMYK", (100, 80), (255, 0, 0, 0)), (0, 255, 255)),
        "灰色.jpg": (Image.new("L", (100, 80), 90), (90, 90, 90)),
    }
    for name, (image, _) in photos.items():
        put(source / name, image)
        put((source / name).with_suffix(".xml"), xml(("猫", BOX)))
    return {name: colour for name, (_, colour) in photos.items()}


def test_real_tensorflow_reads_every_kind_of_photo(source, out):
    colours = add_odd_photos(source) | {"a.jpg": (0, 0, 0), "b.jpg": (0, 0, 0)}
    put(source / "b.xml", xml())
    convert(source, out)
    script = """
import glob, json, tensorflow as tf
for record in tf.data.TFRecordDataset(glob.glob("*.tfrecord")):
    features = tf.train.Example.FromString(record.numpy()).features.feature
    values = {key: list(getattr(f, f.WhichOneof("kind")).value) for key, f in features.items()}
    image = tf.io.decode_jpeg(values.pop("image/encoded")[0], channels=3).numpy()
    print(json.dumps(values | {"shape": image.shape, "colour": image[0, 0].tolist()},
                     default=bytes.decode))
"""
    lines = subprocess.check_output([tensorflow_python(), "-c", script], cwd=out).splitlines()
    photos = {photo["image/filename"][0]: photo for photo in map(json.loads, lines)}
    assert len({photo["image/source_id"][0] for photo in photos.values()}) == len(colours)
    for name, colour in colours.items():
        assert photos[name]["colour"] == pytest.approx(colour, abs=3), name
        assert photos[name]["shape"] == [80, 100, 3]
    assert photos["b.jpg"]["image/object/class/label"] == []
    expected = {
        "image/width": [100],
        "image/height": [80],
        "image/object/bbox/ymin": [0.25],
        "image/object/class/text": ["猫"],
        "image/object/class/label": [2],
        "image/object/area": [600],
        "image/object/is_crowd": [0],
        "image/object/weight": [1],
    }
    assert {key: photos["灰色.jpg"][key] for key in expected} == expected


def test_the_split_repeats_and_survives_new_photos(tmp_path, out):
    source = tmp_path / "shapes"
    write_sample_photos(source, 100)
    assert convert(source, out).labels == {"circle": 1, "square": 2}
    first, val = contents(out), set(read(out, "val"))
    assert 10 < len(val) < 35
    assert convert(source, out).problems == []
    assert contents(out) == first
    write_sample_photos(source, 150)
    convert(source, out)
    assert {name for name in read(out, "val") if name < "shapes-0100"} == val
    convert(source, out, seed=1)
    assert {name for name in read(out, "val") if name < "shapes-0100"} != val
    with pytest.raises(UsageError, match="exists already"):
        write_sample_photos(source, seed=1)


def test_a_label_map_is_only_added_to(source, out):
    mine = '# Mine\r\nitem { id: 5 name: "/m/01" display_name: "Cat" }'
    put(out / "label_map.pbtxt", mine)
    add(source, "c", ('an "ant"', BOX))
    assert convert(source, out).labels == {"/m/01": 5, 'an "ant"': 6}
    assert (out / "label_map.pbtxt").read_bytes().startswith(mine.encode())
    assert convert(source, out).labels == {"/m/01": 5, 'an "ant"': 6}


def test_only_our_own_shards_are_replaced(source, out, monkeypatch):
    write_sample_photos(source, 20)
    put(out / "train.record", "mine")
    with monkeypatch.context() as patch:
        patch.setattr(conversion, "_SHARD_BYTES", 5000)
        assert len(convert(source, out).files) > 5
    assert len(read(out)) == 22
    convert(source, out)
    assert len(contents(out)) == 4
    put(out / "val-00000-of-00001.tfrecord", "mine")
    before = contents(out)
    with pytest.raises(UsageError, match="did not write: val-00000-of-00001"):
        convert(source, out)
    assert contents(out) == before


def test_a_failure_while_publishing_leaves_the_earlier_output(source, out, monkeypatch):
    convert(source, out)
    before, replace = contents(out), os.replace
    add(source, "c", ("dog", BOX))

    def locked(old, new):
        if new.name == "label_map.pbtxt":
            raise PermissionError(13, "In use", str(new))
        replace(old, new)

    monkeypatch.setattr(os, "replace", locked)
    with pytest.raises(CloudtrainError, match="In use"):
        convert(source, out)
    assert contents(out) == before


def test_a_broken_file_is_named_when_no_format_is_found(tmp_path, out):
    put(tmp_path / "all.json", '{\n"images": [,]}')
    with pytest.raises(UsageError, match=r"all\.json:2: not valid JSON"):
        convert(tmp_path, out)


def test_refusals(source, out):
    for arguments, cause in (
        ({"validation": 20}, "between 0 and 1"),
        ({"format": "csv"}, "Choose from"),
        ({"format": "yolo"}, "classes.txt"),
    ):
        with pytest.raises(UsageError, match=cause):
            convert(source, out, **arguments)
    with pytest.raises(UsageError, match="does not exist"):
        convert(source / "nothing", out)
    with pytest.raises(UsageError, match="is a file"):
        convert(source, source / "a.jpg")
    put(source / "a.xml", " " * (9 << 20))
    with pytest.raises(UsageError, match=r"(?s)1 usable photo.*larger than 8 MB"):
        convert(source, out, skip_bad=True)
