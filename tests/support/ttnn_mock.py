"""The environment in which the real ttnn wheel opens a mock chip.

Ops check their arguments and return zeros of the right shape. Even a mock chip compiles firmware,
and no package has its RISC-V compiler, so a stand-in answers every request with an empty program.
"""

import struct

_CLUSTERS = {
    "blackhole": ("blackhole", "{}", "p150", "0x40000000001",
                  "harvest_mask: 0, dram_harvesting_mask: 0, eth_harvesting_mask: 288, pcie_harvesting_mask: 2"),
    "wormhole": ("wormhole_b0", "{0: [0, 0, 0, 0]}", "n150", "0x18000000001", "harvest_mask: 1"),
}  # fmt: skip
_COMPILER = """#!/bin/sh
[ "$1" = --version ] && { echo "stub, compiles nothing"; exit 0; }
while [ $# -gt 0 ]; do
  case $1 in -o) out=$2;; -MF) dep=$2;; esac; shift
done
[ -n "$dep" ] && echo "$out:" > "$dep"
exec cp "${0%/*}/empty.elf" "$out"
"""


def _empty_elf(address=0x10000):
    """An RV32 executable whose only code is `ret`."""
    names = b"\0.text\0.symtab\0.strtab\0.rela.text\0"
    body = struct.pack("<4I", *[0x8067] * 4) + bytes(16) + names.ljust(48, b"\0")
    header = (2, 243, 1, address, 52, 96 + len(body), 0, 52, 32, 1, 40, 5, 3)
    head = b"\x7fELF\1\1\1" + bytes(9) + struct.pack("<HHIIIIIHHHHHH", *header)
    load = struct.pack("<8I", 1, 96, address, address, 16, 16, 5, 16)
    sections = [
        (0,) * 10,
        (1, 1, 6, address, 96, 16, 0, 0, 4, 0),
        (7, 2, 0, 0, 112, 16, 3, 1, 4, 16),
        (15, 3, 0, 0, 128, len(names), 0, 0, 1, 0),
        (23, 4, 0, 0, 128, 0, 2, 1, 4, 12),
    ]
    table = b"".join(struct.pack("<10I", *section) for section in sections)
    return (head + load).ljust(96, b"\0") + body + table


def mock_environment(package, folder, chip):
    tools = folder / "runtime/sfpi/compiler/bin"
    tools.mkdir(parents=True)
    for part in ("tt_metal", "ttnn", "runtime/hw"):
        (folder / part).symlink_to(package / part)
    (tools / "empty.elf").write_bytes(_empty_elf())
    (tools / "riscv-tt-elf-g++").write_text(_COMPILER)
    (tools / "riscv-tt-elf-g++").chmod(0o755)
    arch, chips, board, board_id, harvesting = _CLUSTERS[chip]
    (folder / "cluster.yaml").write_text(
        f"arch: {{0: {arch}}}\nchips: {chips}\nethernet_connections: []\n"
        f"chips_with_mmio: [{{0: 0}}]\nharvesting: {{0: {{noc_translation: true, {harvesting}}}}}\n"
        f"boards: [[{{board_id: {board_id}}}, {{board_type: {board}}}, {{chips: [0]}}]]\n"
    )
    return {
        "TT_METAL_RUNTIME_ROOT": str(folder),
        "TT_METAL_MOCK_CLUSTER_DESC_PATH": str(folder / "cluster.yaml"),
        "TT_METAL_CACHE": str(folder / "cache"),
        "TT_METAL_INSPECTOR": "0",
        "TT_METAL_INSPECTOR_RPC": "0",
    }
