import shutil
import sys

import pytest
import torch
from study_kit import plan_job, small_study, train_here, write_bars, write_study

from toprung.errors import InputError
from toprung.models import model_name, split_factory
from toprung.models.architectures import BUILT_IN
from toprung.models.build import build_model
from toprung.models.isolation import forked_rng
from toprung.models.summary import summarise_model

NET = """
from torch import nn
from parts import WIDTH

class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        print("building")
        self.conv, self.out = nn.Conv2d(3, WIDTH, 3), nn.LazyLinear(num_classes)

    def forward(self, x):
        x = self.conv(x).relu()
        return self.out(x.view(x.size(0), -1))

def fixed(num_classes):
    return Net(7)

def no_arguments():
    return Net(3)

def text(num_classes):
    return "a model"
"""


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "parts", raising=False)
    folder = tmp_path / "my models"
    folder.mkdir()
    (folder / "parts.py").write_text("WIDTH = 4\n", encoding="utf-8")
    (folder / "net.py").write_text(NET, encoding="utf-8")
    return folder / "net.py"


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("lenet5", 62_006), ("lenet5-tanh", 62_006), ("simplecnn", 545_098), ("resnet18", 11_181_642)],
)
def test_the_papers_models_have_their_known_sizes(name, parameters):
    assert summarise_model(name, [10], 32, pretrained=False).parameters == parameters


def test_resnet18_has_torchvisions_key_names():
    keys = build_model("resnet18", 10, 32).state_dict().keys()
    assert len(keys) == 122
    assert {
        "conv1.weight",
        "bn1.running_var",
        "layer2.0.downsample.1.bias",
        "layer4.1.conv2.weight",
        "fc.bias",
    } <= keys


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_model_takes_an_odd_image_size(name):
    assert build_model(name, 7, 21)(torch.zeros(2, 3, 21, 21)).shape == (2, 7)


def test_a_drive_letter_is_not_taken_for_the_factory():
    assert split_factory(r"C:\work\net.py:make") == (r"C:\work\net.py", "make")
    assert model_name(r"C:\work\net.py:make") == model_name("D:/net.py:make") == "net.py:make"


def test_a_users_model_trains_though_it_is_lazy_prints_and_calls_view(tmp_path, net, capsys):
    study = small_study([write_bars(tmp_path / "bars.npz")], models=[f"{net}:Net"], recipe={"epochs": 4})
    (run, _) = train_here(study, tmp_path / "out").runs
    assert (run.model, run.parameters) == ("net.py:Net", 4 * 28 + (4 * 14 * 14 + 1) * 3)
    assert run.test_accuracy > 0.7
    assert capsys.readouterr().out == ""


def test_editing_a_model_or_what_it_imports_changes_its_stages_and_moving_it_does_not(tmp_path, net):
    study = small_study([write_bars(tmp_path / "bars.npz")], models=["my models/net.py:Net"])

    def stages():
        return frozenset(plan_job(write_study(tmp_path / "s.toml", study), tmp_path / "out").plan.stages)

    seen = [stages()]
    net.write_text(NET + "# edited\n", encoding="utf-8")
    seen.append(stages())
    net.with_name("parts.py").write_text("WIDTH = 5\n", encoding="utf-8")
    seen.append(stages())
    assert len(set(seen)) == 3
    net.write_bytes(net.read_bytes().replace(b"\n", b"\r\n"))
    net.parent.rename(tmp_path / "moved")
    study["models"] = ["moved/net.py:Net"]
    assert stages() == seen[-1]


def test_a_factory_in_a_module_is_found_from_the_current_folder(net, monkeypatch):
    monkeypatch.chdir(net.parent)
    monkeypatch.delitem(sys.modules, "net", raising=False)
    assert (
        summarise_model("net:Net", [3], 16, pretrained=False).fingerprint
        == summarise_model(f"{net}:Net", [3], 16, pretrained=False).fingerprint
    )


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("fixed", r"gives shape \(3, 7\) for 3 images of 5 classes"),
        ("no_arguments", "when called with num_classes=5"),
        ("text", "returns str"),
        ("Nett", "Did you mean 'Net'"),
    ],
)
def test_a_faulty_factory_is_refused_before_training(net, factory, message):
    with pytest.raises(InputError, match=message):
        summarise_model(f"{net}:{factory}", [5], 16, pretrained=False)


def test_an_error_in_a_model_file_names_its_line(net):
    net.write_text("\n\nraise KeyError('oops')\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"line 3 of .*net\.py\): KeyError"):
        summarise_model(f"{net}:Net", [3], 16, pretrained=False)


def test_without_timm_the_remedy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"\.\[timm\]"):
        build_model("timm:resnet18", 3, 32)


HABITS = """
import numpy, torch
torch.manual_seed(42)

def plain(num_classes):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, num_classes))
    model[1].bias.data = torch.tensor(numpy.random.rand(num_classes)).float()
    return model

def spoilt(num_classes):
    torch.manual_seed(42)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, num_classes), torch.nn.Softmax(1))
"""


def test_our_seed_decides_a_users_first_weights_or_the_user_is_told(net):
    net.write_text(HABITS, encoding="utf-8")

    def layer(seed):
        with forked_rng(seed):
            return build_model(f"{net}:plain", 3, 16)[1]

    assert not torch.equal(layer(0).weight, layer(1).weight)
    assert torch.equal(layer(0).bias, layer(0).bias)
    assert summarise_model(f"{net}:plain", [3], 16, pretrained=False).warnings == ()
    same, softmax = summarise_model(f"{net}:spoilt", [3], 16, pretrained=False).warnings
    assert ("same weights for every seed" in same, "softmax" in softmax) == (True, True)


def test_two_models_each_get_their_own_file_of_one_name(net):
    other = shutil.copytree(net.parent, net.parent.with_name("other"))
    (other / "parts.py").write_text("WIDTH = 55\n", encoding="utf-8")
    assert [build_model(f"{path}:Net", 3, 16).conv.out_channels for path in (net, other / "net.py", net)] == [
        4,
        55,
        4,
    ]
