import numpy as np
import pytest

import actorflow


@pytest.fixture
def relu(unary):
    try:
        return unary("Relu", shape=(None, None), target="cuda")
    except actorflow.Error as error:
        if "the cuda target cannot be used" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("PyTorch cannot use the GPU")
    return module


def test_host_arrays_come_back_as_host_arrays(relu):
    x = np.float32([[-1, 2], [3, -4]])
    np.testing.assert_array_equal(relu.run({"x": x})["y"], np.maximum(x, 0))


def test_device_tensors_go_in_and_out_through_dlpack(relu, torch):
    x = torch.randn(300, 500, device="cuda")
    y = relu.run({"x": x})["y"]
    assert isinstance(y, actorflow.DeviceArray)
    assert (y.shape, y.dtype) == ((300, 500), np.float32)
    assert torch.equal(torch.from_dlpack(y), x.relu())
    np.testing.assert_array_equal(relu.submit({"x": y}).result()["y"].numpy(), x.relu().cpu())


def test_a_run_waits_for_the_stream_that_makes_its_input(relu, torch):
    x = torch.zeros(2048, 2048, device="cuda")
    relu.run({"x": x})
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(7)
        assert relu.run({"x": x})["y"].numpy().min() == 7


def test_a_device_tensor_with_gaps_is_refused(relu, torch):
    with pytest.raises(actorflow.Error, match="must be contiguous"):
        relu.run({"x": torch.randn(4, 6, device="cuda")[:, ::2]})
