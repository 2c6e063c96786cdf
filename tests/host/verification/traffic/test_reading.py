"""Requests in the forms that people have them give the right calls, or a message that helps."""

import base64
import gzip
import json
import os
import tracemalloc
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from tests.host.plugins.fakes import traced
from tests.host.verification.models import graph, save_v1
from tfgraft.model.options import Options
from tfgraft.model.reading import read_model
from tfgraft.model.serving_logs import PredictionLog
from tfgraft.verification.traffic import read_samples, rest
from tfgraft.verification.traffic.items import MOST_BYTES, Item, Reading
from tfgraft_api import StatusError

v1 = tf.compat.v1
LARGE_ID = 2**53 + 1
PEOPLE = """
    age = Placeholder(float32[None]); id = Placeholder(int64[None, 1])
    zip = Placeholder(string[None]); y = IdentityN([age, id, zip])
"""
EXPECTED = [{"age": [1.5, 1234.0], "id": [[LARGE_ID], [7]], "zip": [b"01234", "é, a".encode()]}]
ROWS = [{"age": 1.5, "id": LARGE_ID, "zip": "01234"}, {"age": 1234, "id": 7, "zip": "é, a"}]
VECTORS = "x = Placeholder(float32[None, 2]); y = Abs(x)"
TEXTS = "x = Placeholder(string[None]); y = StringLength(x)"


def read(model, samples, **options):
    stored = read_model(graph(model) if isinstance(model, str) else model)
    return read_samples(stored, Options(samples=samples, **options))


def calls(model, samples, **options):
    return [
        {name.removesuffix(":0"): np.asarray(each).tolist() for name, each in call.feeds.items()}
        for call in read(model, samples, **options).calls
    ]


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def write_records(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def example(**features):
    found = tf.train.Example()
    for name, values in features.items():
        kind = {float: "float_list", int: "int64_list", bytes: "bytes_list"}[type(values[0])]
        getattr(found.features.feature[name], kind).value.extend(values)
    return found.SerializeToString(deterministic=True)


def logged(signature="", **feeds):
    log = PredictionLog()
    request = log.predict.requests.add()
    request.model_spec.signature_name = signature
    for name, value in feeds.items():
        request.feeds.add(name=name, tensor=tf.make_tensor_proto(value).SerializeToString())
    return log.SerializeToString()


@pytest.fixture(scope="module")
def parser():
    features = {
        "age": tf.io.FixedLenFeature([1], tf.float32, 0.0),
        "tags": tf.io.VarLenFeature(tf.string),
    }
    return traced(lambda: tf.io.parse_example(v1.placeholder(tf.string, [None], "x"), features))


@pytest.mark.parametrize(
    "text",
    [
        f'age,id,zip\n1.5,{LARGE_ID},01234\n1234,7,"é, a"\n',
        f'\ufeffAGE,Id,zip\r\n1.5,{LARGE_ID},01234\r\n\r\n,,\r\n1234,7,"é, a"',
        f"age;id;zip\n1,5;{LARGE_ID};01234\n1234;7;é, a\n",
        f"sep=;\nage;id;zip;\n1.5;{LARGE_ID};01234;\n1,234E3;7,0;é, a;\n",
        f"age\tid\tzip\r1.5\t{LARGE_ID}\t01234\r1234\t7\té, a\r",
        f'"age","id","zip"\n"1.5","{LARGE_ID}","01234"\n"1234"," 7.0 ","é, a"\n',
        f'age, id, zip\n1.5, {LARGE_ID}, 01234\n1234, 7, "é, a"\n',
        f'age\n\n,zip,label,label,id,age\n0,01234,a,,{LARGE_ID},1.5\n1,"é, a",,b,[7],1234\n',
        f'age,id,zip\n1.5,{LARGE_ID},01234\nage,id,zip\n1234,7,"é, a"\n',
    ],
)
def test_tables_as_people_save_them(saved, text):
    assert calls(PEOPLE, saved("a.csv", text)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("age,id,zip\n1,2,3\n1,5,2,3\n", "row 3 has 4 cells, and the header 3"),
        ("age,id,zip\n1,2,3\n1,5,2,\n", "row 3 has 4 cells"),
        ("age,id,zip\n1,2\n", "row 2 has 2 cells"),
        ("age,id,zip\n\n,2,3\n", 'row 3: "age:0" takes float32, but its cell is empty'),
        ("age,id,zip\nN/A,2,3\n", "row 2: .*'N/A' is no number"),
        ("age,id,zip\n1_000,2,3\n", "is no number"),
        ('age,id,zip\n"1,234",2,3\n', "may mean 1234 or 1.234"),
        ("age;id;zip\n1.234;2;3\n", "may mean 1234 or 1.234"),
        ("age;id;zip\n0,5;1.000;3\n", "may mean 1000 or 1.000"),
        ("age,id,zip\n1,2.5,3\n", "no whole number"),
        ("age,id,zip\n1,nan,3\n", '"id:0" takes int64'),
        ("age,id,zip\n1,1.23457E+17,3\n", "has lost digits"),
        ("age,id,zip\n1,99999999999999999999,3\n", "does not fit"),
        ("age,id,zip\n1e39,1,3\n", "does not fit"),
        ("age,id,zip,id\n1,2,3,4\n", '2 columns are named "id"'),
        ("age,ID,zip,Id\n1,2,3,4\n", 'both "ID" and "Id"'),
        ("age,id\n1,2\n", 'lacks the input "zip:0"'),
        ("1,2,3\n", "no header names an input"),
        ("age,id,zip\n", "no row"),
        ('age,id,zip\n1,2,"3\n4,5,6\n', "row 2 is no CSV"),
        ("age,id,zip\n1,2,é\n".encode("latin-1"), "line 2 is not UTF-8.*Save the file as UTF-8"),
        ("age,id,zip\n".encode("utf-16"), "line 1 is not UTF-8"),
        ("age_0,age_1,id,zip\n1,2,3,4\n", '"age" is spread over numbered columns'),
        ("0,1,2\n1,2,3\n", "(?s:.*)A vector goes in one cell"),
    ],
)
def test_a_table_is_never_misread(saved, content, words):
    with pytest.raises(StatusError, match=f"a.csv.*{words}"):
        read(PEOPLE, saved("a.csv", content))


def test_cells_hold_lists_and_what_is_not_finite(saved):
    [call] = calls(VECTORS, saved("a.csv", 'x\n"[1, 2]"\n[3. -4.]\n5 6\n"[inf,NaN]"\n'))
    np.testing.assert_array_equal(call["x"], [[1, 2], [3, -4], [5, 6], [np.inf, np.nan]])


def test_columns_become_the_features_that_the_model_parses(saved, parser):
    path = saved("a.csv", "Age,tags,label\n1.5,007,1\n,\"['a', 'b']\",0\n")
    expected = [example(age=[1.5], tags=[b"007"]), example(tags=[b"a", b"b"])]
    assert calls(parser, path) == [{"x": expected}]
    assert "has the features tags" in read(parser, saved("b.csv", "age,tgas\n1,a\n")).notes[0]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"instances": ROWS}),
        "\ufeff" + json.dumps({"signature_name": "", "instances": ROWS}, indent=2),
        json.dumps(
            {
                "inputs": {name: [row[name] for row in ROWS] for name in ROWS[0]}
                | {"id": [[LARGE_ID], [7.0]]}
            }
        ),
        json.dumps([{"instances": ROWS}]),
        json.dumps(ROWS, indent=1, ensure_ascii=False),
        "\r\n\r\n".join(json.dumps(row | {"label": None}) for row in ROWS),
        "".join(json.dumps(row | {"id": str(row["id"])}, indent=2) for row in ROWS),
        json.dumps([ROWS[0] | {"zip": {"b64": base64.b64encode(b"01234").decode()}}, ROWS[1]]),
    ],
)
def test_json_as_people_have_it(saved, text):
    assert calls(PEOPLE, saved("a.json", text)) == EXPECTED
    assert calls(PEOPLE, saved("a.jsonl.gz", gzip.compress(text.encode()))) == EXPECTED


@pytest.mark.parametrize(
    ("model", "text", "words"),
    [
        (PEOPLE, '{"age": 1, "id": 9007199254740993.0, "zip": "a"}', "has lost digits"),
        (PEOPLE, '{"age": 1, "id": 1.5, "zip": "a"}', "does not fit"),
        (PEOPLE, '{"age": null, "id": 1, "zip": "a"}', "it is null"),
        (PEOPLE, '{"age": 1, "id": 1, "zip": 1234}', "Put it in quotes"),
        (PEOPLE, '{"age": "1,5", "id": 1, "zip": "a"}', "is no number"),
        (PEOPLE, '{"age": 1, "age": 2}', 'has "age" twice'),
        (VECTORS, '[1, 2]\n{"instances": [[1, 2], [3]]}', "line 2: in number 2 .* shape"),
        (VECTORS, '{"inputs": [[1, 2], [3]]}', "differ in length"),
        (VECTORS, "[1, 2]\n\n[1, 2,]", "line 3, column .* is no JSON"),
        (VECTORS, '{"instances": []}', "the request is empty"),
        (VECTORS, '{"instances": [], "inputs": []}', "not both"),
        (VECTORS, "[" * 100_000, "recursion|overflow"),
        (TEXTS, '{"instances": [{"b64": "a*"}]}', "not base64"),
    ],
    ids=range(13),
)
def test_json_is_never_misread(saved, model, text, words):
    with pytest.raises(StatusError, match=f"a.json.*({words})"):
        read(model, saved("a.json", text))


def test_a_logged_request_stays_one_call(saved, tmp_path):
    batches = [np.full((rows, 2), rows, np.float32) for rows in (1, 100, 1)]
    lines = "\n".join(json.dumps({"instances": each.tolist()}) for each in batches)
    log = write_records(tmp_path / "log", [logged(x=each) for each in batches])
    dataset = tf.data.Dataset.from_generator(
        lambda: batches, output_signature=tf.TensorSpec([None, 2])
    )
    for samples in (saved("a.jsonl", lines), log, [{"x": each} for each in batches], dataset):
        assert calls(VECTORS, samples) == [{"x": each.tolist()} for each in batches]


def test_requests_go_to_the_signature_that_they_name(saved, tmp_path):
    def build():
        a, b = v1.placeholder(tf.float32, [None]), v1.placeholder(tf.float32, [None])
        return {"x": a}, {"y": -a}, {"x": b}, {"y": abs(b)}

    model = save_v1(tmp_path / "m", build)
    log = write_records(
        tmp_path / "log", [logged(name, x=[1.0]) for name in ("second", "", "gone")]
    )
    samples = read(model, [log, saved("a.json", '{"signature_name": "second", "inputs": [1]}')])
    assert [each.entry for each in samples.calls] == ["second", "serving_default", "second"]
    assert "Left out 1 request" in samples.notes[0]
    with pytest.raises(StatusError, match=r"record 1 is for the signature .* in use are: second"):
        read(model, write_records(tmp_path / "other", [logged(x=[1.0])]), signatures=["second"])


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_examples_are_grouped_into_calls(tmp_path, parser, compression):
    records = [example(age=[float(n)], tags=[b"a"]) for n in range(200)]
    found = calls(parser, write_records(tmp_path / "part-0", records, compression))
    assert [len(call["x"]) for call in found] == [32] * 6 + [8]
    assert [record for call in found for record in call["x"]] == records


def test_examples_in_a_classification(saved, tmp_path, parser):
    log = PredictionLog()
    given = log.classify.requests.add().input.with_context
    given.context = example(tags=[b"a"])
    given.examples.extend([example(age=[1.0]), example(age=[2.0])])
    body = {"context": {"tags": ["a"]}, "examples": [{"age": 1}, {"age": 2}]}
    expected = [tf.train.Example.FromString(example(age=[n], tags=[b"a"])) for n in (1.0, 2.0)]
    for path in (
        write_records(tmp_path / "log", [log.SerializeToString()]),
        saved("a.json", json.dumps(body)),
    ):
        [call] = calls(parser, path)
        assert list(map(tf.train.Example.FromString, call["x"])) == expected


def test_examples_are_not_taken_for_text(tmp_path):
    path = write_records(tmp_path / "a", [example(x=[b"hi"], label=[1])])
    assert calls(TEXTS, path) == [{"x": [b"hi"]}]
    with pytest.raises(StatusError, match='lacks the input "x:0"'):
        read(TEXTS, write_records(tmp_path / "b", [example(text=[b"hi"])]))


def test_bad_records_are_errors(saved, tmp_path, parser):
    path = write_records(tmp_path / "a", [example(other=[1])] * 3)
    with pytest.raises(StatusError, match="none of the features that the model parses: age, tags"):
        read(parser, path)
    with pytest.raises(StatusError, match="record 3 is damaged or cut short"):
        read(parser, saved("cut", path.read_bytes()[:-3]))
    with pytest.raises(StatusError, match="no TFRecord, and its suffix is none of"):
        read(parser, saved("a.xlsx", "?"))
    huge = PredictionLog()
    tensor = tf.make_tensor_proto(1.0, shape=[2**20, 2**20]).SerializeToString()
    huge.predict.requests.add().feeds.add(name="x", tensor=tensor)
    with pytest.raises(StatusError, match='"x" is damaged'):
        read(VECTORS, write_records(tmp_path / "huge", [huge.SerializeToString()]))


def test_lines_pictures_and_several_sources(saved, tmp_path):
    lines = saved("a.txt", "\ufeff one, 1\r\n\r\n[2]\n")
    for name in ("b.PNG", "a.jpg", ".a.jpg", "labels.csv"):
        saved(f"pictures/{name}", name)
    assert calls(TEXTS, [lines, tmp_path / "pictures"]) == [
        {"x": [b" one, 1", b"[2]"]},
        {"x": [b"a.jpg", b"b.PNG"]},
    ]
    decoder = "x = Placeholder(dtype=string); y = DecodeJpeg(x)"
    assert calls(decoder, tmp_path / "pictures") == [{"x": b"a.jpg"}, {"x": b"b.PNG"}]
    with pytest.raises(StatusError, match="does not decode files"):
        read(VECTORS, tmp_path / "pictures")


def test_arrays_that_fit_stay_one_request(tmp_path):
    model = "u = Placeholder(float32[None, 2]); x = Placeholder(float32[None, 2]); y = Mul(u, x)"
    for users in (1, 500):
        np.savez(tmp_path / "a.npz", u=np.ones((users, 2)), x=np.ones((500, 2)))
        [call] = calls(model, tmp_path / "a.npz")
        assert (len(call["u"]), len(call["x"])) == (users, 500)
    assert len(calls("x = Placeholder(float32[None]); y = Abs(x)", {"x": np.ones(160_000)})) == 1


def test_rows_fit_the_models_batch_and_the_memory(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6).reshape(3, 2))
    fixed = calls("x = Placeholder(float32[2, 2]); y = Abs(x)", tmp_path / "a.npy")
    assert fixed == [{"x": [[0, 1], [2, 3]]}, {"x": [[4, 5], [4, 5]]}]
    assert len(calls("x = Placeholder(float32[2]); y = Abs(x)", tmp_path / "a.npy")) == 3
    square = "x = Placeholder(float32[None, 4096, 1]); y = Abs(BatchMatMulV2(x, x, adj_y=True))"
    samples = read(square, {"x": np.ones((100, 4096, 1))})
    assert (samples.given, {call.rows for call in samples.calls}) == (100, {2})


@pytest.mark.parametrize(
    "save", [np.savez, pytest.param(np.savez_compressed, marks=pytest.mark.slow)]
)
def test_a_million_rows_are_sampled_and_not_loaded(tmp_path, save):
    numbers = np.arange(10**6, dtype=np.float32)
    save(tmp_path / "a.npz", x=np.stack([numbers, -numbers], axis=1))
    model = read_model(graph(VECTORS))
    tracemalloc.start()
    samples = read_samples(model, Options(samples=tmp_path / "a.npz"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows = np.concatenate([call.feeds["x"] for call in samples.calls])
    assert (samples.given, len(rows)) == (10**6, 2048)
    assert peak < 2 * numbers.nbytes
    assert (rows[:, 0] == -rows[:, 1]).all()
    assert (np.diff(rows[:, 0]) > 0).all()
    assert rows[-1, 0] > 990_000


def test_a_metric_gets_every_row_in_order(saved):
    path = saved("a.txt", "\n".join(map(str, range(3000))))
    model = "x = Placeholder(int32[None]); y = Abs(x)"
    assert sum(len(call["x"]) for call in calls(model, path)) == 2048
    assert [n for call in calls(model, path, metric=max) for n in call["x"]] == list(range(3000))


def test_a_dataset_of_rows_with_labels():
    dataset = tf.data.Dataset.from_tensor_slices(({"x": [[1, 2], [3, 4]], "w": [1, 1]}, [0, 1]))
    assert calls(VECTORS, dataset) == [{"x": [[1, 2], [3, 4]]}]


@pytest.mark.parametrize("shape", ["None", "None, None"])
@pytest.mark.parametrize(
    "cell", ["1 234", "1\xa0234,5", "1\u202f234", "1'234", "1,234.5", "1.234,5", "1.234.567"]
)
def test_a_thousands_separator_is_named_and_makes_no_list(saved, shape, cell):
    with pytest.raises(StatusError, match=r"row 2: .* thousands separator"):
        read(f"x = Placeholder(float32[{shape}]); y = Abs(x)", saved("a.csv", f'x\n"{cell}"\n'))


def test_spaces_part_the_numbers_of_a_vector(saved):
    assert calls(VECTORS, saved("a.csv", "x,x_1,x_2\n101 202,0,0\n")) == [{"x": [[101, 202]]}]


def test_a_folders_other_files_are_not_fed(saved, tmp_path):
    for name in ("a.txt", "README.txt", os.fsdecode(b"caf\xe9.bin")):
        saved(f"data/{name}", "hello")
    with zipfile.ZipFile(tmp_path / "data/a.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "")
    samples = read(TEXTS, tmp_path / "data")
    assert samples.given == 1
    assert "README.txt, a.xlsx" in samples.notes[0]
    with pytest.raises(StatusError, match="Save a spreadsheet as CSV"):
        read(TEXTS, tmp_path / "data/a.xlsx")


def test_a_small_first_item_makes_no_room_for_many_large_ones():
    items = (Item(str(number), 2**20 if number else 1, repr) for number in range(5000))
    drawn, count = Reading([], takes_all=False).draw(items)
    assert count == 5000
    assert MOST_BYTES / 2 < sum(each.size for each in drawn) <= MOST_BYTES
    assert int(drawn[-1].place) > 4500


def test_few_more_requests_are_decoded_than_are_called(saved, monkeypatch):
    decode, decoded = rest._decode, []
    monkeypatch.setattr(rest, "_decode", lambda *given: decoded.append(given) or decode(*given))
    samples = read(VECTORS, saved("a.jsonl", '{"instances": [[1, 2]]}\n' * 3000))
    assert (samples.given, len(samples.calls)) == (3000, 64)
    assert len(decoded) < 300


def test_a_log_that_begins_in_the_middle_of_a_line_is_not_loaded(saved):
    path = saved("a.jsonl", b"1, 2]]}\n" + b'{"instances": [[1, 2]]}\n' * 1000 + b"\xff")
    with pytest.raises(StatusError, match="line 1, column 2 is no JSON"):
        read(VECTORS, path)


def test_an_array_with_a_damaged_header_is_an_error(saved, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 2)))
    with pytest.raises(StatusError, match=r"b\.npy cannot be read"):
        read(VECTORS, saved("b.npy", (tmp_path / "a.npy").read_bytes().replace(b"}", b"(", 1)))


def test_a_dataset_whose_keys_are_no_names_is_an_error():
    with pytest.raises(StatusError, match='lacks the input "x:0"'):
        read(VECTORS, tf.data.Dataset.from_tensors({0: [1, 2]}))
