import pytest
from PIL import Image

from stablefit.datasets import load_image_folder


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 4), 255).save(root / name, "PNG")
    return root


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("nico", ["Animal/dog/art/1.jpg", "Vehicle/bus/on road/1.JPEG"]),
        ("pacs", ["kfold/art/dog/1.png", "kfold/on road/bus/1.jpg"]),
        ("pacs", ["art/images/dog/1.png", "on road/Images/bus/1.jpg"]),
        ("pacs", ["art/dog/images/1.png", "on road/bus/images/1.jpg"]),
        ("nico", ["a/dog/images/art/1.png", "b/bus/images/on road/1.jpg"]),
        ("vlcs", ["art/dog/1.jpg", "on road/bus/1.jpg"]),
        ("vlcs", ["art/train/dog/1.jpg", "art/full/dog/1.jpg", "on road/full/bus/1.jpg"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_layouts(tmp_path, layout, names):
    write(tmp_path, *names, "__MACOSX/a/b/1.jpg", "a/b/._1.jpg", "notes.txt")
    (tmp_path / "loop").symlink_to(tmp_path)
    images = load_image_folder(tmp_path, layout=layout)
    assert (images.class_names, images.context_names) == (["bus", "dog"], ["art", "on road"])
    assert (images.labels.tolist(), images.contexts.tolist()) == ([1, 0], [0, 1])
    assert images[0][0].shape == (3, 224, 224) and images[0][0].min() == 1
    assert list(images.subset([1], transform=lambda image: image.mode)) == [("RGB", 0, 1)]


@pytest.mark.parametrize(
    ("layout", "names", "message"),
    [
        ("nico", ["art_painting/dog/1.jpg", "Photo/bus/1.jpg"], "Pass layout='pacs'"),
        ("pacs", ["dog/sketch/1.jpg", "bus/Real World/1.jpg"], "Pass layout='nico'"),
        ("pacs", ["a/train/mug/1.jpg", "b/train/mug/1.jpg", "b/test/pen/1.jpg"], "a/train/mug and"),
    ],
)
def test_a_doubtful_layout_is_pointed_out(tmp_path, layout, names, message):
    with pytest.warns(UserWarning, match=message):
        load_image_folder(write(tmp_path, *names), layout=layout)


@pytest.mark.parametrize("length", [0, 45])
def test_a_corrupt_image_is_named(tmp_path, length):
    path = write(tmp_path, "dog/art/bad.png") / "dog/art/bad.png"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"Cannot read the image .*bad\.png"):
        load_image_folder(tmp_path)[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images"),
        (["1.jpg"], "folder of a class"),
        (["a/b/1.jpg", "a/b/c/1.jpg"], "depths"),
    ],
)
def test_other_layouts_are_refused(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        load_image_folder(write(tmp_path, *names))


def test_sixteen_bit_images_are_scaled(tmp_path):
    Image.new("I;16", (3, 3), 2**15).save(write(tmp_path, "a/b/1.png") / "a/b/1.png")
    images = load_image_folder(tmp_path)
    assert images[0][0].mean() == pytest.approx(0.5, abs=0.01)
    assert len(images.subset([])) == 0


@pytest.mark.parametrize("layout", ["nico", "pacs", "vlcs"])
def test_a_folder_of_classes_has_one_context(tmp_path, layout):
    images = load_image_folder(write(tmp_path, "dog/1.jpg", "cat/1.jpg"), layout=layout)
    assert (images.class_names, images.context_names) == (["cat", "dog"], ["all"])
    assert [row[1:] for row in images] == [(0, 0), (1, 0)]
