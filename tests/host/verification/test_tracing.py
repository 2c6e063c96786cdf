from tfgraft.execution.graph_index import TensorName
from tfgraft.testing import parse_graph
from tfgraft.verification.hints import hints_for


def limit_of(name, text):
    return hints_for(parse_graph(text), TensorName(name, 0), lambda variable: None).index_limit


def test_each_call_of_a_shared_function_has_its_own_table():
    text = """
        def look_up(table: float32, ids: int32):
            return GatherV2(table, ids, 0)
        few = Placeholder(int32[None]); many = Placeholder(int32[None])
        a = PartitionedCall([random(float32[3, 4]), few], f=look_up)
        b = PartitionedCall([random(float32[50, 4]), many], f=look_up)
    """
    assert (limit_of("few", text), limit_of("many", text)) == (3, 50)


def test_a_result_goes_back_to_its_own_caller_alone():
    text = """
        def same(ids: int32):
            return Identity(ids)
        few = Placeholder(int32[None]); many = Placeholder(int32[None])
        a = GatherV2(random(float32[3, 4]), PartitionedCall([few], f=same), 0)
        b = GatherV2(random(float32[50, 4]), PartitionedCall([many], f=same), 0)
    """
    assert (limit_of("few", text), limit_of("many", text)) == (3, 50)


def test_a_function_that_calls_itself_is_not_followed_forever():
    text = """
        def again(ids: int32):
            rows = GatherV2(random(float32[7, 4]), ids, 0)
            return PartitionedCall([ids], f=again, Tout=[int32])
        x = Placeholder(int32[None]); y = PartitionedCall([x], f=again)
    """
    assert limit_of("x", text) == 7
