"""One lock a card, with a real driver's names for it."""

import os

import pytest

from lanekit.devices.occupied import occupied_by_arguments
from lanekit.host.gpus import MACHINE, cuda_cards_under, hardware_of, pci_address
from lanekit.host.lock import HardwareLock
from support.programs import lane
from support.real_gpu import ON_A_GPU, only_if_shared, only_on_nvidia, torch

pytestmark = ON_A_GPU
ANOTHER = frozenset({"ffff:ff:1f"})


def card(index=0):
    return occupied_by_arguments([torch.ones(4, device=f"cuda:{index}")])


def test_a_tensors_card_is_the_one_that_torch_names():
    gpu = torch.cuda.get_device_properties(0)
    if not hasattr(gpu, "pci_bus_id"):
        pytest.skip("this torch gives no PCI address")
    assert card() == {pci_address(gpu.pci_domain_id, gpu.pci_bus_id, gpu.pci_device_id)}


def test_a_driver_finds_that_card_without_opening_it():
    only_on_nvidia()
    cards = cuda_cards_under(os.environ)
    assert hardware_of(next(iter(cards)), lambda: cards) == card() != MACHINE


@pytest.mark.parametrize("is_its_own", [False, True])
def test_a_lane_is_flagged_only_if_its_own_card_is_held(is_its_own):
    only_if_shared()
    if torch.version.hip and card() == MACHINE:
        pytest.skip("this torch gives no PCI address")
    lock = HardwareLock()
    assert lock.acquire("someone else", card() if is_its_own else ANOTHER)
    ran = lane("torchlane", "softmax_f32_8x9")
    lock.release()
    assert ran.status == 0 and ("someone else" in ran.out) == is_its_own, ran.err
