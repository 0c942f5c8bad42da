import unicodedata

import pytest
from PIL import Image

from keras_mixers.data.sources import open_data
from tflite_export import InputError

PHOTOS = {"img/a 1.jpg": "=chat, noir", "img/é.png": "犬", "img/3.png": "犬"}
SAVED = {
    "plain": 'file,label\nimg/a 1.jpg,"=chat, noir"\nimg/é.png,犬\nimg/3.png,犬\n',
    "Excel in Europe": "\ufeffsep=;\r\nFile Name;Class;\r\nimg\\a 1.jpg;=chat, noir;\r\n;;\r\n"
    "img\\é.png; 犬 ;\r\nimg\\3.png;犬;",
    "no header": "img/a 1.jpg\t=chat, noir\nimg/é.png\t犬\nimg/3.png\t犬\nimg/3.png\t犬",
    "a title": 'My photos\n\nfile,label\na 1.jpg,"=chat, noir"\né.png,犬\n3.png,犬\n',
    "pandas": ',breed,id\n0,"=chat, noir",a 1\n1,犬,é\n2,犬,3\n',
    "macOS": unicodedata.normalize(
        "NFD",
        'notes,Label,photo\r"two\rlines",犬,/Users/me/é.png\r,犬,3.png\r,"=chat, noir",a 1.jpg',
    ),
}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "img").mkdir()
    for name in PHOTOS:
        Image.new("RGB", (4, 4)).save(tmp_path / name)

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.CSV").write_bytes(text.encode(encoding))
        return open_data(tmp_path / "labels.CSV")

    return read


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_labels(form, read, tmp_path):
    dataset = read(SAVED[form])
    split = dataset.splits["train"]
    found = {file: dataset.classes[i] for file, i in zip(split.sources, split.labels, strict=True)}
    assert found == {str(tmp_path / name): label for name, label in PHOTOS.items()}
    assert dataset.fingerprint == read(SAVED["plain"]).fingerprint


def test_a_column_gives_the_splits(read):
    dataset = read("file,label,split\n3.png,10,Train\né.png,9,train\na 1.jpg,10,VAL")
    assert dataset.classes == ["9", "10"] and dataset.splits["validation"].labels.tolist() == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no images"),
        ("file,label\n3.png,a\n4.png,b", "line 3: no image '4.png'"),
        ("file,label\n3.png,a\né.png", "line 3: é.png needs a label"),
        ("file,label\n3.png,a\nimg/3.png,b", "line 3: line 2 gives img/3.png another label"),
        ("file,label\n3.png,a,b", "line 2: it has more cells"),
        ("file,label,split\n3.png,a,dev", "line 2: the split must be"),
        ("file,colour,size\n3.png,a,b", "one named label"),
        ("file,label\n3.png,Cat\né.png,cat", "differ only in case"),
    ],
)
def test_an_unclear_table_is_refused_with_its_line(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_name_that_fits_two_files_is_not_guessed(read, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "img/3.jpg")
    with pytest.raises(InputError, match=r"'3' could be .*3\.jpg or .*3\.png"):
        read("id,label\n3,a")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_with_the_way_out(encoding, read):
    with pytest.raises(InputError, match='save it as "CSV UTF-8"'):
        read("file,label\né.png,a", encoding)
