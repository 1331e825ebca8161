import pytest
import random_quantized


@pytest.mark.parametrize("seed", range(150))
def test_a_quantised_graph_gives_what_its_nodes_give_one_at_a_time(seed):
    random_quantized.check(seed)
